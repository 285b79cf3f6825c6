"""Turns a job's journal into the steps that it could be scored by."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from isorun.core.objectives import Objective, usual_objective
from isorun.core.protocol import Spec
from isorun.core.records import Metrics

# Gives a printed line's step, if it names one, and its metrics.
ReadLine = Callable[[str], tuple[float | None, Metrics]]


@dataclass(eq=False)
class Step:
    number: float | None
    values: Metrics
    attempt: int = 1
    # The framework's fit that it belongs to, from 1, and how many epochs or rounds that had trained.
    fit: int = 0
    epochs: float | None = None
    marks: list[tuple[str, str]] = field(default_factory=list)
    # The files that had changed since the step before, with their stamps.
    files: dict[str, str] = field(default_factory=dict)
    # The numbers under which the job's own callbacks reported it.
    own_numbers: list[float] = field(default_factory=list)
    # Whether a retry went back to before it. A file may still hold its weights.
    undone: bool = False

    def absorb(self, other: Step) -> None:
        self.values = self.values | other.values
        self.marks += other.marks
        self.files |= other.files
        self.own_numbers += other.own_numbers


class Course:
    """What a job reported or printed. `steps` are those of its framework, or those that have its score."""

    def __init__(self, entries: list[dict[str, Any]], spec: Spec, read_line: ReadLine | None) -> None:
        self.entries = entries
        self.all = _merged(entries, read_line)
        names = dict.fromkeys(name for step in self.all for name in step.values)
        named = [Objective(spec.objective, spec.maximize)] if spec.objective else []
        known = [each for each in (*named, *usual_objective(names)) if each.metric in names]
        # The metric by which steps are compared, and whether it ranks the trials.
        others = (*(name for name in names if "val" in name), *names, "")
        self.metric = known[0].metric if known else others[0]
        self.maximize = known[0].maximize if known else None
        self.ranks = bool(known) and spec.objective in (None, self.metric)
        own = [step for step in self.all if not step.fit]
        scored = [step for step in own if self.metric in step.values]
        fits = [step for step in self.all if step.fit]
        # A loop of the job's own may go around a framework's fits, or follow them.
        self.by_framework = bool(fits) and len({step.number for step in scored} - {None}) < 2
        if self.by_framework:
            self.steps, late = fits, self.all[self.all.index(fits[-1]) + 1 :]
        else:
            self.steps, late = self._gather(own, scored)
        # What the job gave after its last step.
        self.late = {name: value for step in late for name, value in step.values.items()}
        self.live = [step for step in self.steps if not step.undone]

    def last(self, key: str) -> Any:
        return next((entry[key] for entry in reversed(self.entries) if key in entry), None)

    def kept_by(self, fit: int) -> Step | None:
        """The step that a framework's own record names, or else the fit's last."""
        steps = [step for step in self.live if step.fit == fit]
        kept = [entry["best"] for entry in self.entries if "best" in entry and entry["fit"] == fit][-1:]
        return next((step for step in steps[::-1] if step.number in kept), steps[-1] if steps else None)

    def values_at(self, chosen: Step) -> Metrics:
        """Its values, with the latest before it of those that are reported at other times."""
        earlier = self.steps[: self.steps.index(chosen)] if chosen in self.steps else []
        same = (step for step in earlier if step.fit == chosen.fit and not step.undone)
        return {name: value for step in (*same, chosen) for name, value in step.values.items()}

    def _gather(self, own: list[Step], scored: list[Step]) -> tuple[list[Step], list[Step]]:
        """Join the reports without the score to those with it. Also return those that follow the loop."""
        if any(step.number is not None for step in scored):
            scored = [step for step in scored if step.number is not None]
        elif len(scored) > 1 and scored[-1].marks and any(s.marks == scored[-1].marks for s in scored[:-1]):
            scored = scored[:-1]  # A final measurement of weights that were there before.
        if not scored:
            return [], []
        wanted, before, previous = set(scored), Step(None, {}), None
        leading = {name for step in own[: own.index(scored[0])] for name in step.values}
        late = own[own.index(scored[-1]) + 1 :]
        for step in own[: len(own) - len(late)]:
            if step in wanted:
                step.values, step.files = before.values | step.values, before.files | step.files
                before, previous = Step(None, {}), step
                continue
            before.files |= step.files
            # A line that names no step goes with the score on the same side of it as the first time.
            follows = previous and step.number is None and leading.isdisjoint(step.values)
            target = previous if previous and follows else before
            target.values = target.values | {k: v for k, v in step.values.items() if k != self.metric}
        # The last step's other lines come after its score too.
        regular = scored[-2].values.keys() - leading - {self.metric} if len(scored) > 1 else set()
        for step in late:
            for name in regular & step.values.keys() - scored[-1].values.keys():
                scored[-1].values[name] = step.values.pop(name)
        # Steps that go on past the last score are still the loop's, and their numbers not the saved model's.
        if (last := scored[-1].number) is not None:
            for step in (step for step in late if step.number is not None and step.number > last):
                step.values = {
                    name: each for name, each in step.values.items() if name not in scored[-1].values
                }
        return scored, late


def _without_redrawn(entries: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """A progress bar's scores count if no lines have them, and then only its last for each set of weights."""
    scored = [entry for entry in entries if "drawn" in entry]
    has_lines = sum(not entry["drawn"] for entry in scored) > 1
    dropped = {
        id(entry)
        for entry, after in pairwise([*scored, {}])
        if entry["drawn"] and (has_lines or entry["marks"] == after.get("marks"))
    }
    files: dict[str, str] = {}
    for entry in entries:
        if id(entry) in dropped:
            files |= entry["files"]
        elif files and "files" in entry:
            yield entry | {"files": files | entry["files"]}
            files = {}
        else:
            yield entry


def _merged(entries: list[dict[str, Any]], read_line: ReadLine | None) -> list[Step]:
    steps: list[Step] = []
    begun: set[tuple[int, int]] = set()
    # The attempt in which a fit is running. What a process that it has spawned prints is no step.
    in_fit = None
    for entry in _without_redrawn(entries):
        if "fit" in entry and "best" not in entry:
            in_fit = entry["attempt"] if "values" in entry else None
        if "line" in entry and read_line and entry["attempt"] != in_fit:
            number, values = read_line(entry["line"])
        elif "values" in entry:
            number, values = entry["step"], entry["values"]
        else:
            continue
        step = Step(number, values, entry["attempt"], entry.get("fit", 0), entry.get("epochs"))
        step.marks, step.files = list(entry.get("marks", {}).items()), dict(entry.get("files", {}))
        step.own_numbers = list(entry.get("own", ()))
        if number is not None and (step.attempt, step.fit) not in begun:
            begun.add((step.attempt, step.fit))
            for earlier in (each for each in steps if each.fit == step.fit and each.attempt < step.attempt):
                earlier.undone |= earlier.number is not None and earlier.number >= number
        last = steps[-1] if steps else None
        is_same = last and (last.number, last.fit, last.attempt) == (number, step.fit, step.attempt)
        # A script may print one epoch's number with each of its batches.
        if last and is_same and number is not None and (step.fit or last.values.keys().isdisjoint(values)):
            last.absorb(step)
        else:
            steps.append(step)
    return steps
