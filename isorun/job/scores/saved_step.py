"""Works out which step's model a job left in its files."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Collection
from contextlib import suppress
from itertools import accumulate, pairwise, product
from pathlib import Path
from typing import NamedTuple

from isorun.core.objectives import is_maximized
from isorun.job.scores import journal, marks
from isorun.job.scores.steps import Course, Step

_MAX_TABLES = 10
_DIGITS = re.compile(r"\d+")


class Saved(NamedTuple):
    path: str
    # None if nothing shows which step it holds.
    step: Step | None
    # Whether it was written only after training.
    at_end: bool


class Finding(NamedTuple):
    step: Step
    # Whether the files or a framework's record show it. Otherwise it is merely the last.
    shown: bool
    # Why the job could mean another step.
    doubt: str | None = None


def best_step(course: Course) -> Step:
    """Of equal ones the first, which is the one that `if loss < best` keeps."""
    steps = [step for step in course.live if math.isfinite(step.values.get(course.metric, math.nan))]
    pick = max if course.maximize else min
    return pick(steps, key=lambda step: step.values[course.metric], default=course.live[-1])


def find(course: Course, folder: str, picked: Collection[Step]) -> Finding:
    """`picked` are the steps whose score the job gave as its result."""
    last, best = course.live[-1], best_step(course)
    scored = [step for step in course.live if course.metric in step.values] or course.live
    meant = _meant_fits(course, folder, picked)[-1:]
    scored = [step for step in scored if step.fit in meant] or scored
    record = course.kept_by(scored[-1].fit) if course.by_framework else None
    if len(course.steps) == 1:
        return Finding(last, bool(record))
    bests = [*filter(None, [record]), best, *_extremes(course.live)]
    files = _saved(course, folder, bests)
    known = [(each, each.step) for each in files if each.step]
    held = {step for _, step in known}
    if record and not held:
        return Finding(record, True)
    if unknown := [each for each in files if not each.step]:
        # A file that follows the best step is the model, whatever else the job wrote.
        if not held.isdisjoint(bests) and held != {last}:
            unknown = []
        if unknown:
            return Finding(last, False, f"nothing shows which step's model {unknown[0].path} holds")
    if len(held) <= 1:
        return Finding(next(iter(held), last), bool(held))
    if len(chosen := held.intersection(picked) - {last}) == 1:
        return Finding(chosen.pop(), True)
    final = next(((each, step) for each, step in reversed(known) if each.at_end), None)
    kept = next(((each, step) for wanted in bests for each, step in known if step is wanted), None)
    if final and (not kept or final[1] in bests[:1] or (final[1] in bests and final[1] is not last)):
        return Finding(final[1], True)
    if final and kept:
        doubt = f"{kept[0].path} holds step {kept[1].number}, and {final[0].path} step {final[1].number}"
        return Finding(final[1], True, doubt)
    if not record and len(course.live) > 2 and held >= set(course.live):
        return Finding(last, False, "it kept a file of every step")
    return Finding(kept[1] if kept else max(held, key=course.steps.index), True)


def has_later_weights(course: Course, folder: str) -> bool:
    """Whether a file holds one of the loop's arrays as it was changed after the last score."""
    known = {mark for step in course.steps for _, mark in step.marks}
    fresh = _fresh_marks(course.steps)[course.live[-1]]
    names = {_short(name) for name, mark in course.live[-1].marks if mark in fresh}
    saving = (course.last("saving") or {}).items()
    later = [mark for name, mark in saving if _short(name) in names and mark not in known]
    paths = _files(course, folder) if later else ()
    return any(_holds(os.path.join(folder, path), later) for path in paths)


def has_later_layer(course: Course, folder: str, step: Step) -> bool:
    """Whether a file holds a network with one layer as at that step, and another only as it was later."""
    known, scored = {mark for each in course.steps for _, mark in each.marks}, dict(step.marks)
    for name, mark in (course.last("saving") or {}).items():
        if name.endswith((".weight", ".bias")) and name in scored and mark not in known:
            model = name.split(".")[:2]
            others = [each for other, each in step.marks if other.split(".")[:2] == model]
            paths = [os.path.join(folder, path) for path in _files(course, folder)]
            if not any(_holds(path, [scored[name]]) for path in paths) and any(
                _holds(path, [mark]) and _holds(path, others) for path in paths
            ):
                return True
    return False


def _holds(path: str, any_of: list[str]) -> bool:
    return bool(marks.find(path, [(True, any_of)]))


def _short(name: str) -> str:
    """An array's name without its function, and without the variable that holds its model."""
    return name.split(".", 2)[-1]


def _files(course: Course, folder: str) -> dict[str, str]:
    elsewhere = [entry["elsewhere"] for entry in course.entries if "elsewhere" in entry]
    return journal.stamps(folder, elsewhere[-20:])


def _meant_fits(course: Course, folder: str, picked: Collection[Step]) -> list[int]:
    """The saved fits whose score the job gave and whose files are still there, or else all saved ones."""
    saved = [entry["fit"] for entry in course.entries if entry.get("saved")]
    kept = set(saved) or {step.fit for step in picked}
    now, writers = journal.stamps(folder, []).items(), set[int]()
    for entry in course.entries:
        if entry.get("saved"):
            writers.add(entry["fit"])
        elif "fit" in entry and "files" in entry:  # The end of the next fit shows what they wrote.
            if now.isdisjoint(entry["files"].items()):
                kept -= writers
            writers = set()
    return sorted(kept.intersection(step.fit for step in picked)) or saved


def _extremes(steps: list[Step]) -> list[Step]:
    """The steps that a job would keep if it watched another of its metrics."""
    found = []
    for name in steps[-1].values:
        having = [step for step in steps if math.isfinite(step.values.get(name, math.nan))]
        if having and name.lower().startswith(("val", "eval", "test", "dev")):
            pick = max if is_maximized(name) else min
            found.append(pick(having, key=lambda step: step.values[name]))
    return found


def _saved(course: Course, folder: str, likely: list[Step]) -> list[Saved]:
    """The files that may hold the model, each with its step. `likely` begins with the best."""
    now = _files(course, folder)
    fresh = _fresh_marks(course.steps)
    order = dict.fromkeys([course.live[-1], *likely, *reversed(course.steps)])
    candidates = [(step, fresh[step]) for step in order if fresh[step]]
    during = {item for entry in course.entries for item in entry.get("files", {}).items()}
    # The last of `epoch-5.pt`, `epoch-10.pt` and so on is the loop's too, though it follows the last report.
    series = {_DIGITS.sub("0", path) for step in course.steps for path in step.files}
    written = {path for path in now if _DIGITS.sub("0", path) in series}
    own = [path for path in now if not os.path.isabs(path)]
    found: list[Saved] = []
    places = own, [path for path in now if path not in own]
    for paths, convert in product(places, (iter, marks.halved)) if candidates else ():
        found = found or [
            Saved(path, step, (path, now[path]) not in during if course.by_framework else path not in written)
            for path in paths
            if (step := marks.find(os.path.join(folder, path), convert(candidates)))
        ]
    # Beside another file, a converted one may as well hold predictions.
    only = own[0] if len(own) == 1 and not (found or course.by_framework) else None
    if only and (step := marks.find_converted(os.path.join(folder, only), candidates)):
        found = [Saved(only, step, only not in written)]
    # Scores that name no step may be those of folds, or their mean, so only weights say anything about them.
    if course.by_framework or course.steps[0].number is None:
        return found
    others = (path for path in own or now if all(path != each.path for each in found))
    timed = [each for path in others if (each := _by_timing(course, path, now[path]))]
    # What was recognised may be predictions, so a file that followed the best step still counts.
    found += [each for each in timed if not found or each.step is likely[0] is not course.steps[0]]
    if not (found or candidates):
        # No weights changed between the reports, so they may have been read out after training and saving.
        found = [Saved(path, None, False) for path in own or now if _is_binary(os.path.join(folder, path))]
    return found or ([] if likely[0] is course.live[-1] else _in_tables(course, folder, candidates))


def _is_binary(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return b"\0" in file.read(4096)
    return False


def _in_tables(course: Course, folder: str, candidates: list[tuple[Step, list[str]]]) -> list[Saved]:
    """A table with a header is mostly a log. So only an array that every step changes counts in one."""
    named = [dict(step.marks) for step in course.live]
    pairs = list(pairwise(named))
    moving = {
        mark
        for each in named
        for name, mark in each.items()
        if all(a.get(name) != b.get(name) for a, b in pairs)
    }
    candidates = [
        (step, kept) for step, own in candidates if (kept := [mark for mark in own if mark in moving])
    ]
    tables = sorted(Path(folder).rglob("*.[ct]sv"))[:_MAX_TABLES] if candidates else []
    return [
        Saved(str(path.relative_to(folder)), step, False)
        for path in tables
        if (step := marks.find_converted(str(path), candidates))
    ]


def _fresh_marks(steps: list[Step]) -> dict[Step, list[str]]:
    """Each step's marks that no step before it had, of those arrays that training changes."""
    values: dict[str, set[str]] = {}
    for name, mark in (item for step in steps for item in step.marks):
        values.setdefault(name, set()).add(mark)
    changing = {mark for each in values.values() if len(each) > 1 for mark in each}
    fresh = {}
    for step in steps:
        fresh[step] = list(dict.fromkeys(mark for _, mark in step.marks if mark in changing))
        changing.difference_update(fresh[step])
    return fresh


def _by_timing(course: Course, path: str, final: str) -> Saved | None:
    """Go by when the file changed. A loop saves either before each report, or after it."""
    steps, count = course.steps, len(course.steps)
    writes, stamp = [], None
    for place, found in enumerate([*(step.files.get(path) for step in steps), final]):
        if found not in (None, stamp):
            writes.append(place)
            stamp = found
    if writes == [0]:
        # The settings, say, unless the first step was never bettered.
        is_best = steps[0] is best_step(course) or steps[0] in _extremes(course.live)
        return Saved(path, steps[0], False) if is_best else None
    if writes == [count] or (writes[0] == 0 and writes[-1] == count):
        every_step = len(writes) > count
        return Saved(path, steps[-1] if every_step else None, True)
    if writes[0] == 0:
        return Saved(path, steps[writes[-1]], False)
    if writes[-1] == count:
        return Saved(path, steps[-1], False)
    gains = _gains(steps, course.metric, course.maximize)
    fitting = [lag for lag in (0, 1) if all(place - lag in gains for place in writes)]
    if len(fitting) == 2:  # Then the one that ends with the best step.
        fitting = [lag for lag in fitting if writes[-1] - lag == max(gains)]
    if not fitting and (writes[-1] == count - 1 or writes[0] == 1):
        fitting = [int(writes[0] == 1)]
    return Saved(path, steps[writes[-1] - fitting[0]] if fitting else None, False)


def _gains(steps: list[Step], name: str, maximize: bool | None) -> set[int]:
    """The places of the steps that were at least as good as all before them."""
    losses = [-step.values[name] if maximize else step.values[name] for step in steps]
    return {place for place, least in enumerate(accumulate(losses, min)) if losses[place] <= least}
