"""`Result`: a stored run, with the methods that a notebook or a script uses on it."""

from __future__ import annotations

from typing import Any, Self

from isorun.results.result import RunResult


class Result(RunResult):
    """A run's status and trials at the moment when it was read. `isorun.load` reads it again.

    `best` is the winning trial, `trials` lists them all, and `ok` says whether the run succeeded.
    """

    @classmethod
    def _of(cls, result: RunResult) -> Self:
        public = cls.__new__(cls)
        vars(public).update(vars(result))
        return public

    def to_frame(self) -> Any:
        """Return a pandas DataFrame with one row for each trial: its parameters and metrics."""
        from isorun.export.tables import to_frame

        return to_frame(self)

    def oof(self, trial: int | None = None) -> Any:
        """Return a trial's out-of-fold predictions as a pandas DataFrame. The default is the best trial."""
        from isorun.results.oof import oof_frame

        return oof_frame(self, trial)

    def to_study(self) -> Any:
        """Return the trials as an in-memory Optuna study, for Optuna's plots."""
        from isorun.export.optuna import to_study

        return to_study(self)

    def _repr_html_(self) -> str:
        from isorun.display.result_html import result_html

        return result_html(self)
