"""`Result`: a stored run, with the methods that a notebook or a script uses on it."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from isorun.api.keywords import Data, PathLike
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

        return to_frame(self.masked())

    def oof(self, trial: int | None = None) -> Any:
        """Return a trial's out-of-fold predictions as a pandas DataFrame. The default is the best trial."""
        from isorun.results.oof import oof_frame

        return oof_frame(self, trial)

    def predict(
        self,
        data: Data,
        *,
        worker: Callable[..., Any] | PathLike | None = None,
        trial: int | None = None,
        **options: Any,
    ) -> Any:
        """Predict a DataFrame, an array or a file with each fold's model, and return the mean as a DataFrame.

        A run that was trained by a notebook's function needs `worker`: a function `predict(model_dir, data)`.
        The other keywords are those of `isorun.predict`.
        """
        from isorun.api.predict import predict

        return predict(self.name, data, worker=worker, trial=trial, store=self.dir.parent, **options)

    def curves(self, trial: int | None = None) -> Any:
        """Return the learning curves as a pandas DataFrame, for every trial or for one.

        It has the columns `trial`, `fold` and `step`, and one for each metric given to `job.report`.
        """
        from isorun.export.curves import curves_frame

        return curves_frame(self, trial)

    def report(self, path: PathLike | None = None, *, trial: int | None = None) -> Path:
        """Write the HTML report, which opens offline, and return its path.

        The default path is `report.html` in the run's folder. The page opens on `trial`, or on the best.
        """
        from isorun.export.formats import export

        destination = Path(self.dir / "report.html" if path is None else path).expanduser().absolute()
        export(self, "html", str(destination), None if trial is None else self.trial(trial).number)
        return destination

    def to_study(self) -> Any:
        """Return the trials as an in-memory Optuna study, for Optuna's plots."""
        from isorun.export.optuna import to_study

        return to_study(self.masked())

    def _repr_html_(self) -> str:
        from isorun.display.result_html import result_html

        return result_html(self)
