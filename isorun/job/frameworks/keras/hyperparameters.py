"""`job.hp`: KerasTuner's `HyperParameters`, with values that come from `job.suggest_*`."""

from __future__ import annotations

from collections.abc import Callable
from itertools import islice
from typing import Any

from isorun.errors import WorkerError
from isorun.job.suggest import MAX_CHOICES, Suggestions

try:
    import keras_tuner
except ModuleNotFoundError as error:
    if error.name != "keras_tuner":
        raise
    raise WorkerError("job.hp needs KerasTuner. Install it with: pip install keras-tuner") from None


class JobHyperParameters(keras_tuner.HyperParameters):
    """Only active parameters get a value, so a trial's `params` leave out the branches that it skipped."""

    def __init__(
        self, given: dict[str, Any], suggestions: Suggestions, warn: Callable[[str, str], None]
    ) -> None:
        super().__init__()
        self._given, self._suggestions, self._warn = given, suggestions, warn

    def __deepcopy__(self, memo: object) -> JobHyperParameters:
        return self

    def get(self, name: str) -> Any:
        """A value that was given with -p can be read without being declared, as under a tuner."""
        full_name = self._get_name(name)
        if full_name in self._given and full_name not in self._hps:
            return self._given[full_name]
        return super().get(name)

    def _retrieve(self, hp: Any) -> Any:
        """KerasTuner's `Int`, `Float`, `Choice`, `Boolean` and `Fixed` all end here."""
        if hp.name not in self.values and self.is_active(hp):
            self.values[hp.name] = self._suggest(hp)
        return super()._retrieve(hp)

    def _suggest(self, hp: Any) -> Any:
        kind, ask = type(hp).__name__, self._suggestions
        default = [] if hp._default is None else [hp._default]
        if kind not in ("Int", "Float"):
            return ask.choice(hp.name, hp.values, default)
        if hp.step is not None and hp.sampling != "linear":
            # Here KerasTuner multiplies by the step, so the values are listed.
            values = islice(hp.values, MAX_CHOICES + 1)
            listed = [int(value) if kind == "Int" else float(f"{value:.12g}") for value in values]
            return ask.choice(hp.name, listed, default)
        if hp.sampling == "reverse_log":
            self._warn("linear_sampling", f"{hp.name} is sampled evenly, as isorun has no reverse_log")
        log = hp.sampling == "log"
        if kind == "Int":
            return ask.whole(hp.name, hp.min_value, hp.max_value, hp.step or 1, log, hp._default)
        return ask.real(hp.name, hp.min_value, hp.max_value, hp.step, log, hp._default)
