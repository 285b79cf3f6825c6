"""A record of a job's Keras fits: what each epoch scored, and which epochs were saved to files."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from isorun.core.records import Metrics
from isorun.job.metrics import number

# Some programs call `fit` once for each batch, so older fits are forgotten.
_KEPT_FITS = 1000
_SETS = ("reported_by_worker", "reported_after_fit", "reported_unasked")
_FLAGS = ("measured_after_fit", "read_history", "returned_history")


@dataclass(eq=False)
class Epoch:
    """A model's weights at one moment, and what was measured on them."""

    fit: Fit
    # Counted from 1, as Keras prints it.
    number: int
    # Checksums of a few of the model's variables, by which these weights are recognised later.
    weights: frozenset[str] = frozenset()
    # The very objects that Keras's History holds, so that a number copied from there can be traced.
    logs: dict[str, Any] = field(default_factory=dict)
    # What the worker itself passed to `job.report` while the model had these weights.
    reported: Metrics = field(default_factory=dict)

    def metrics(self) -> Metrics:
        """Return the numbers in the logs, with renamed metrics under their first names as well."""
        found = {name: single for name, value in self.logs.items() if (single := number(value)) is not None}
        return found | {alias: found[name] for alias, name in self.fit.aliases.items() if name in found}


@dataclass(eq=False)
class Fit:
    # Counted from 1 within the job.
    number: int
    # The same for all fits of one model object.
    model: int
    epochs: list[Epoch] = field(default_factory=list)
    # The weights that the model holds now. They are not the last epoch's if a callback restored others.
    held: Epoch | None = None
    running: bool = True
    # For each metric that Keras renamed, its first name and its name in this fit.
    aliases: dict[str, str] = field(default_factory=dict)


class SavedModel(NamedTuple):
    path: str
    epoch: Epoch
    during_fit: bool
    # Whether a ModelCheckpoint saved it as the best so far.
    best: bool
    # The number of the job's newest fit at that moment.
    fit: int


class FitLog:
    def __init__(self, aliases: Callable[[Iterable[str]], dict[str, str]] = lambda _: {}) -> None:
        """`aliases` gives the first names of those metrics that a framework has renamed."""
        self._aliases = aliases
        self.fits: deque[Fit] = deque(maxlen=_KEPT_FITS)
        # By path, in the order of their last writing.
        self.saved: dict[str, SavedModel] = {}
        # The metrics whose last report came from the worker's own call of `job.report`.
        self.reported_by_worker: set[str] = set()
        # Those of them that were reported after the last fit had ended.
        self.reported_after_fit: set[str] = set()
        # Those that only isorun reported, for the curves of a fit without `job.callbacks()`.
        self.reported_unasked: set[str] = set()
        # Whether a model was run after the last fit had ended.
        self.measured_after_fit = False
        # Whether the job looked into a History after its fit had ended.
        self.read_history = False
        # The returned numbers that are the very objects in an epoch's logs: that epoch, and the name there.
        self.copies: dict[str, tuple[Epoch, str]] = {}
        self.returned_history = False

    def __reduce__(self) -> tuple[Any, ...]:
        """A job that is sent to a pool of processes leaves its record behind."""
        return FitLog, ()

    def begin(self, earlier: Fit | None) -> Fit:
        """Start a fit. `earlier` is the previous fit of the same model."""
        count = self.fits[-1].number + 1 if self.fits else 1
        self.fits.append(Fit(count, earlier.model if earlier else count))
        return self.fits[-1]

    def add_epoch(self, fit: Fit, count: int, weights: Iterable[str] = ()) -> Epoch:
        fit.held = Epoch(fit, count, frozenset(weights))
        fit.epochs.append(fit.held)
        self.reported_after_fit.clear()
        self.measured_after_fit = False
        return fit.held

    def find_aliases(self, fit: Fit, names: Iterable[str]) -> dict[str, str]:
        """Note the metric names of an epoch, and return the fit's aliases."""
        fit.aliases |= self._aliases(names)
        return fit.aliases

    def add_report(self, values: Metrics, by_worker: bool) -> None:
        self.reported_unasked -= values.keys()
        if not by_worker:
            self.reported_by_worker -= values.keys()
            return
        self.reported_by_worker |= values.keys()
        if self.fits and (epoch := self.fits[-1].held):
            epoch.reported |= values
            if not epoch.fit.running:
                self.reported_after_fit |= values.keys()

    def add_saved(self, path: str, epoch: Epoch, during_fit: bool, best: bool) -> None:
        path = os.path.abspath(path)
        self.saved.pop(path, None)
        self.saved[path] = SavedModel(path, epoch, during_fit, best, self.fits[-1].number)

    def epochs(self) -> Iterator[Epoch]:
        """Yield every epoch, newest first. Each fit begins with the weights that its model was left with."""
        for fit in reversed(self.fits):
            if fit.held:
                yield fit.held
            yield from (epoch for epoch in reversed(fit.epochs) if epoch is not fit.held)

    def trained(self) -> list[Epoch]:
        return [epoch for fit in self.fits for epoch in fit.epochs]

    def trace(self, returned: Mapping[Any, Any]) -> None:
        """Note which of the values that the worker returned it took out of an epoch's logs."""
        for epoch in self.trained():
            sources = {id(value): source for source, value in epoch.logs.items() if isinstance(value, float)}
            for name, value in returned.items():
                # Small whole numbers are shared objects, which prove nothing under another name.
                if name in epoch.logs and epoch.logs[name] is value:
                    self.copies[name] = epoch, name
                elif id(value) in sources:
                    self.copies[str(name)] = epoch, sources[id(value)]

    def to_json(self) -> dict[str, Any]:
        """The evidence from which the keeper settles the job's score."""
        known = [*self.trained(), *self.epochs(), *(each.epoch for each in self.saved.values())]
        places = {epoch: place for place, epoch in enumerate(dict.fromkeys(known))}
        fits = {fit.number: fit for fit in (*(epoch.fit for epoch in places), *self.fits)}
        return {
            "fits": [[number, fits[number].model, fits[number].aliases] for number in sorted(fits)],
            "epochs": [
                [each.fit.number, each.number, each.metrics(), each.reported, each is each.fit.held]
                for each in places
            ],
            "trained": len(self.trained()),
            "saved": [each._asdict() | {"epoch": places[each.epoch]} for each in self.saved.values()],
            "copies": {name: [places[epoch], source] for name, (epoch, source) in self.copies.items()},
            "sets": {name: sorted(getattr(self, name)) for name in _SETS},
            "flags": {name: getattr(self, name) for name in _FLAGS},
        }

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> FitLog:
        log, epochs = cls(), list[Epoch]()
        fits = {count: Fit(count, model, aliases=aliases) for count, model, aliases in record["fits"]}
        for fit, count, logs, reported, is_held in record["epochs"]:
            epochs.append(epoch := Epoch(fits[fit], count, logs=logs, reported=reported))
            epoch.fit.held = epoch if is_held else epoch.fit.held
        for epoch in epochs[: record["trained"]]:
            epoch.fit.epochs.append(epoch)
        log.fits.extend(fits.values())
        for each in record["saved"]:
            log.saved[each["path"]] = SavedModel(**each | {"epoch": epochs[each["epoch"]]})
        log.copies = {name: (epochs[place], source) for name, (place, source) in record["copies"].items()}
        vars(log).update(record["flags"], **{name: set(names) for name, names in record["sets"].items()})
        return log

    def with_weights(self, checksums: frozenset[str]) -> Epoch | None:
        """Return the newest epoch all of whose checksums are among these."""
        return next((epoch for epoch in self.epochs() if epoch.weights and epoch.weights <= checksums), None)

    def describe(self, fit: Fit, folder: str) -> dict[str, Any]:
        """Return, as JSON, what a checkpoint must hold of this fit besides its logs."""
        return {
            "epochs": [
                {"weights": sorted(epoch.weights), "reported": epoch.reported} for epoch in fit.epochs
            ],
            "saved": [
                [os.path.relpath(saved.path, folder), saved.epoch.number, saved.best]
                for saved in self.saved.values()
                if saved.epoch.fit is fit and saved.epoch.weights
            ],
        }

    def resume(
        self, fit: Fit, logs: dict[int, dict[str, Any]], description: dict[str, Any], folder: str
    ) -> None:
        """Add the epochs that an earlier attempt trained. `logs` are by the epoch's number."""
        details = iter(description.get("epochs", ()))
        by_number = {}
        for count, logged in logs.items():
            detail: dict[str, Any] = next(details, {})
            epoch = by_number[count] = self.add_epoch(fit, count, detail.get("weights", ()))
            epoch.logs = logged
            self.find_aliases(fit, logged)
            self.add_report(detail.get("reported", {}), by_worker=True)
        for path, count, best in description.get("saved", ()):
            if count in by_number and os.path.exists(place := os.path.join(folder, path)):
                self.add_saved(place, by_number[count], True, best)
