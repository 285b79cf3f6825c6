"""`Result`: a stored run, with the methods that a notebook or a script uses on it."""

from __future__ import annotations

from typing import Any, Self

from isorun.results.result import RunResult


class Result(RunResult):
    """A run as it stood when it was read: its status, its trials and the best of them."""

    @classmethod
    def _of(cls, result: RunResult) -> Self:
        public = cls.__new__(cls)
        vars(public).update(vars(result))
        return public

    def to_frame(self) -> Any:
        """A pandas DataFrame with one row for each trial."""
        from isorun.export.tables import to_frame

        return to_frame(self)

    def oof(self, trial: int | None = None) -> Any:
        """A pandas DataFrame of the best trial's out-of-fold predictions, or of that trial's."""
        from isorun.results.oof import oof_frame

        return oof_frame(self, trial)

    def to_study(self) -> Any:
        """An Optuna study in memory, for Optuna's plots."""
        from isorun.export.optuna import to_study

        return to_study(self)

    def _repr_html_(self) -> str:
        from isorun.display.result_html import result_html

        return result_html(self)
