"""The worker of an ensemble: `predict` blends its members' predictions, and `evaluate` scores the blend.

This file is copied into every ensemble, and needs only NumPy and the members' own libraries.
`model_dir` holds ensemble.json and a published model for each member. Each member is imported and run
in a new process, so members may use different frameworks and modules of the same name.
"""

from __future__ import annotations

import importlib
import inspect
import json
import pickle
import re
import subprocess
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

PLAN_FILE = "ensemble.json"
PROBABILITY = "prob_"
_ID_NAME = re.compile(r"(?i:(?:^|[\W_])(?:id|row|index))$|[a-z]I[dD]$")

# Each column's name and its one-dimensional array.
Columns = list[tuple[str, Any]]


class MemberError(Exception):
    """A member failed, or its predictions do not fit the others'."""

    isorun_fatal = True


class NotProbabilitiesError(MemberError):
    """A member's scores for classes are on another scale, such as logits."""


def predict(model_dir: str | Path, data: str | Path) -> Any:
    """The weighted mean of the members' predictions, laid out as the first member lays out its own."""
    plan = json.loads((Path(model_dir) / PLAN_FILE).read_bytes())
    total = None
    for member in plan["members"][:0:-1]:
        total = _in_new_process(model_dir, member, "_add", Path(data), total)
    return _in_new_process(model_dir, plan["members"][0], "_complete", Path(data), total)


def evaluate(predictions: Any, data: str | Path, model_dir: str | Path) -> Any:
    """The scores that the first member's `evaluate` gives the blend."""
    plan = json.loads((Path(model_dir) / PLAN_FILE).read_bytes())
    return _in_new_process(model_dir, plan["members"][0], "_evaluate", predictions, Path(data))


def candidate_positions(columns: Columns) -> list[int]:
    """The columns of floats that are not ids or, if there are none, those of whole numbers."""
    numbers = [
        n for n, (name, v) in enumerate(columns) if v.dtype.kind in "biuf" and not _ID_NAME.search(name)
    ]
    return [n for n in numbers if columns[n][1].dtype.kind == "f"] or numbers


def output_positions(columns: Columns, classes: list[str], width: int) -> list[int]:
    """Which columns to blend: a probability for each class, one for the second of two, or `width` amounts."""
    names = [name for name, _ in columns]
    for prefix in (PROBABILITY, ""):
        if classes and all(prefix + label in names for label in classes):
            return [names.index(prefix + label) for label in classes]
    found = candidate_positions(columns)
    if len(found) not in ({len(classes), 1 if len(classes) == 2 else len(classes)} if classes else {width}):
        wanted = f"a probability for each of {len(classes)} classes" if classes else f"{width} with numbers"
        raise MemberError(
            f"its predictions have the columns {', '.join(names)[:200]}, and a blend needs {wanted}"
        )
    return found


def outputs(columns: Columns, classes: list[str], width: int) -> Any:
    """A matrix with a column for each class or amount."""
    found = output_positions(columns, classes, width)
    values = np.column_stack([columns[position][1] for position in found]).astype(float, copy=False)
    if not classes:
        return values
    if len(found) == 1:
        first_class = columns[found[0]][0] == PROBABILITY + classes[0]
        values = np.column_stack([values, 1 - values] if first_class else [1 - values, values])
    if (values < -1e-6).any() or (abs(values @ np.ones(len(classes)) - 1) > 0.02).any():
        raise NotProbabilitiesError(
            "its predictions are not probabilities from 0 to 1 that add up to 1 in each row"
        )
    return values


def _in_new_process(model_dir: str | Path, member: dict[str, Any], function: str, *arguments: Any) -> Any:
    folder = Path(model_dir).absolute() / member["folder"]
    with tempfile.TemporaryDirectory(prefix="isorun-member-") as scratch:
        request, reply = Path(scratch, "request"), Path(scratch, "reply")
        request.write_bytes(pickle.dumps((function, folder, member, arguments)))
        code = subprocess.run([sys.executable, "-B", "-P", __file__, request, reply], check=False).returncode
        failure, value = pickle.loads(reply.read_bytes()) if reply.exists() else (f"exit status {code}", None)
    if failure:
        raise MemberError(f"The member {member['name']} failed: {failure}")
    return value


def _load(folder: Path) -> tuple[Any, list[Path]]:
    """Import a published model's worker, and list its folds' folders."""
    manifest = json.loads((folder / "manifest.json").read_bytes())
    sys.path.insert(0, str(folder / "worker"))
    name = manifest["worker"].get("module") or Path(manifest["worker"]["file"]).stem
    return importlib.import_module(name), [folder / model for model in manifest["models"]]


def _columns(value: Any) -> Columns:
    """A DataFrame, an array, or a dict or list of a model's outputs, as a flat table."""
    if hasattr(value, "columns"):
        return [(str(name), _array(value[name])) for name in value.columns]
    table = []
    for name, part in value.items() if isinstance(value, dict) else _named_outputs(value):
        array = _array(part)
        flat = array.reshape(len(array), -1).T
        table += [(str(name) if len(flat) == 1 else f"{name}_{n}", column) for n, column in enumerate(flat)]
    return table


def _named_outputs(value: Any) -> list[tuple[str, Any]]:
    shape: Any = getattr(value[0], "shape", ()) if isinstance(value, list | tuple) and value else ()
    if len(shape) > 1 and shape[0] > 1:
        return [(f"output_{index}", part) for index, part in enumerate(value)]
    return [("prediction", value)]


def _array(value: Any) -> Any:
    value = value.infer_objects() if hasattr(value, "infer_objects") else value
    array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    return array.astype("float32") if array.dtype.kind == "V" else array


def _rebuilt(like: Any, columns: Columns) -> Any:
    """The inverse of `_columns`, in the type and shape of `like`."""
    remaining = iter(values for _, values in columns)
    if hasattr(like, "columns"):
        import pandas as pd

        return pd.DataFrame(
            dict(zip(like.columns, remaining, strict=True)), index=getattr(like, "index", None)
        )
    parts = {}
    for name, part in like.items() if isinstance(like, dict) else _named_outputs(like):
        shape = _array(part).shape
        parts[name] = np.column_stack([next(remaining) for _ in range(int(np.prod(shape[1:])))]).reshape(
            shape
        )
    return parts if isinstance(like, dict) else parts.get("prediction", list(parts.values()))


def _mean_over_folds(worker: Any, folds: list[Path], data: Path, member: dict[str, Any]) -> Any:
    """Numbers are averaged. A column of the likeliest classes follows the mean. Other text is voted on."""
    first, *others = (_index_as_column(worker.predict(fold, data)) for fold in folds)
    tables = [_columns(first), *map(_columns, others)]
    if len({(len(table[0][1]), *(name for name, _ in table)) for table in tables}) > 1:
        raise MemberError("its folds predict different rows or columns")
    columns = []
    for parts in zip(*tables, strict=True):
        name, values = parts[0]
        same = all(np.array_equal(values, other) for _, other in parts[1:])
        if not same and _ID_NAME.search(name) and _ids([parts[0]]) != _ids([parts[-1]]):
            raise MemberError(f"its folds give the rows in different orders, as their column {name} shows")
        if not same and values.dtype.kind in "iuf":
            values = np.mean([part for _, part in parts], axis=0, dtype=float)
        elif not same:
            votes = np.stack([part for _, part in parts], axis=1)
            winners = [row.index(Counter(row).most_common(1)[0][0]) for row in votes.tolist()]
            values = votes[np.arange(len(votes)), winners]
        columns.append((name, values))
    if labels := set.intersection(*(_label_positions(table, member) for table in tables)):
        found = output_positions(tables[0], member["classes"], member["width"])
        mean = outputs([columns[position] for position in found], member["classes"], member["width"])
        for n in labels:
            columns[n] = (columns[n][0], _likeliest(mean, member["classes"], tables[0][n][1]))
    return _rebuilt(first, columns)


def _label_positions(columns: Columns, member: dict[str, Any]) -> set[int]:
    """The columns that hold, in every row, the class that the probabilities beside them favour."""
    classes, width = member["classes"], member["width"]
    if not classes:
        return set()
    try:
        found = output_positions(columns, classes, width)
        choice = np.array(classes)[outputs(columns, classes, width).argmax(axis=1)]
    except MemberError:
        return set()
    return {
        position
        for position, (name, values) in enumerate(columns)
        if position not in found and not _ID_NAME.search(name) and np.array_equal(values.astype(str), choice)
    }


def _likeliest(probabilities: Any, classes: list[str], like: Any) -> Any:
    """Each row's likeliest class, as text, a number or a truth value, as in the column `like`."""
    labels = np.array(classes)[probabilities.argmax(axis=1)]
    if like.dtype.kind == "b":
        return labels == "True"
    return labels.astype(like.dtype) if like.dtype.kind in "iuf" else labels


def _index_as_column(value: Any) -> Any:
    named = (
        hasattr(value, "iloc")
        and hasattr(value, "columns")
        and value.index.name not in (None, *value.columns)
    )
    return value.reset_index() if named else value


def _ids(columns: Columns) -> dict[str, list[str]]:
    """Numbers and text compare as equal where one member reads the id 007 as 7."""
    named = ((name, values) for name, values in columns if _ID_NAME.search(name))
    return {name: [str(v).removesuffix(".0").lstrip("0") for v in values.tolist()] for name, values in named}


def _prediction(folder: Path, member: dict[str, Any], data: Path) -> tuple[Any, Any]:
    """What to blend of a member, and the function that is still to be applied to the blend, if any.

    Probabilities are blended before the worker's `finish` picks a label. If `finish` is what makes them
    probabilities, or if it changes amounts, as when it undoes a logarithm, its result is blended.
    """
    worker, folds = _load(folder)
    mean = _mean_over_folds(worker, folds, data, member)
    if not hasattr(worker, "finish"):
        return mean, lambda blend: blend
    before = _outputs_if_any(mean, member)
    if before is None or not member["classes"]:
        finished = worker.finish(_rebuilt(mean, [(n, v.copy()) for n, v in _columns(mean)]), folds[0])
        after = _outputs_if_any(finished, member)
        if before is None or (after is not None and not np.array_equal(before, after, equal_nan=True)):
            if (
                hasattr(finished, "iloc")
                and hasattr(finished, "columns")
                and after is not None
                and not member["classes"]
            ):
                # What `finish` derived from this member's own amounts would not hold for the blend.
                columns, given = _columns(finished), dict(_columns(mean))
                found = output_positions(columns, [], member["width"])
                finished = finished.iloc[
                    :, [n for n, (name, _) in enumerate(columns) if n in found or name in given]
                ]
            return finished, None
    return mean, lambda blend: worker.finish(blend, folds[0])


def _outputs_if_any(value: Any, member: dict[str, Any]) -> Any:
    try:
        return outputs(_columns(value), member["classes"], member["width"])
    except MemberError:
        return None


def _added(value: Any, member: dict[str, Any], total: Any) -> tuple[Any, dict[str, list[str]]]:
    """`total`, the weighted sum and the ids so far, with this member added."""
    columns = _columns(value)
    own, ids = outputs(columns, member["classes"], member["width"]), _ids(columns)
    found = output_positions(columns, member["classes"], member["width"])
    if member["classes"] and member["probabilities"] and columns[found[0]][1].dtype.kind != "f":
        raise MemberError("predict returned labels, though its out-of-fold rows are probabilities")
    own = own[:, member["order"]] * member["weight"]
    if total is None:
        return own, ids
    if len(own) != len(total[0]):
        raise MemberError(f"it predicted {len(own):,} rows, and another member {len(total[0]):,}")
    for name in (name for name in ids if total[1].get(name, ids[name]) != ids[name]):
        raise MemberError(f"its column {name} shows other rows than another member's, or another order")
    return total[0] + own, total[1] | ids


def _add(folder: Path, member: dict[str, Any], data: Path, total: Any) -> Any:
    return _added(_prediction(folder, member, data)[0], member, total)


def _complete(folder: Path, member: dict[str, Any], data: Path, total: Any) -> Any:
    """Add the first member, and put the blend in place of its own predictions."""
    value, finish = _prediction(folder, member, data)
    columns, classes = _columns(value), member["classes"]
    blend = _added(value, member, total)[0][:, np.argsort(member["order"])]
    found = output_positions(columns, classes, member["width"])
    # A column of labels is this member's own choice, which the blend may overturn.
    for position in _label_positions(columns, member):
        columns[position] = (columns[position][0], _likeliest(blend, classes, columns[position][1]))
    for index, position in enumerate(found):
        name = columns[position][0]
        second_of_two = len(found) < len(classes) and name != PROBABILITY + classes[0]
        columns[position] = (name, blend[:, index + second_of_two])
    result = _rebuilt(value, columns)
    result = finish(result) if finish else result
    return result if hasattr(result, "iloc") else _rebuilt(result, _columns(result))


def _evaluate(folder: Path, member: dict[str, Any], predictions: Any, data: Path) -> Any:
    worker, folds = _load(folder)
    extra = {"model_dir": folds[0]} if "model_dir" in inspect.signature(worker.evaluate).parameters else {}
    return {name: float(value) for name, value in worker.evaluate(predictions, data, **extra).items()}


def _main(request: Path, reply: Path) -> None:
    function, folder, member, arguments = pickle.loads(request.read_bytes())
    outcome: tuple[str | None, Any]
    try:
        outcome = None, globals()[function](folder, member, *arguments)
    except Exception as error:
        expected = isinstance(error, MemberError) or getattr(error, "isorun_fatal", False)
        if not expected:
            traceback.print_exc()
        outcome = str(error) if expected else f"{type(error).__name__}: {error}", None
    reply.write_bytes(pickle.dumps(outcome))


if __name__ == "__main__":
    _main(Path(sys.argv[1]), Path(sys.argv[2]))
