"""`Job`: all that a worker gets from isorun."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from isorun.core.messages import BatchSize
from isorun.core.protocol import OOF_FILE, Returned, Spec
from isorun.errors import UsageError, WorkerError
from isorun.job import seeding, splits, strategy
from isorun.job.channel import Channel
from isorun.job.early_endings import Diverged, Pruned
from isorun.job.frameworks.keras.refit import RefitLength
from isorun.job.frameworks.keras.renamed import RenamedMetrics
from isorun.job.metrics import entries, from_return_value, history_of, number, numbers
from isorun.job.params import WatchedParams
from isorun.job.scores.fits import FitLog
from isorun.job.suggest import Suggestions
from isorun.system.process_memory import resident

_Choice = TypeVar("_Choice")
_NO_DEFAULT: Any = object()


class Job:
    """The argument of a worker: one fold of one trial.

    Attributes:
        params: The trial's parameters. isorun warns of any that no job reads.
        trial: The trial's number, from 0.
        fold: The fold's number, from 0, or None without --folds.
        folds: The number of folds, or None.
        repeat: Which of the --repeats this is, from 0.
        attempt: 1 at first, and one more for each retry.
        seed: The seed that Python, NumPy and the frameworks were given. All trials share a fold's seed.
        data: The path given as --data, or None. A notebook's function gets a DataFrame or array as given.
        dir: An empty folder for the model and whatever else the job saves.
    """

    def __init__(self, spec: Spec, channel: Channel) -> None:
        self._spec = spec
        self._channel = channel
        self._split: splits.Split | None = None
        self._requested: int | None = None
        self._fits = FitLog(RenamedMetrics(spec.objectives).aliases)
        self._asked_if_refit = False
        self._refit_length = RefitLength(spec, channel.warn)
        self._params = WatchedParams(spec.params)
        self.params: dict[str, Any] = self._params
        self.trial: int = spec.trial
        self.fold: int | None = spec.fold
        self.folds: int | None = spec.folds
        self.repeat: int = spec.repeat
        self.attempt: int = spec.attempt
        self.seed: int = spec.seed
        self.data: Path | Any = Path(spec.data) if spec.data else None
        self.dir: Path = Path(spec.dir)
        # True only in a search that was given no ranges, so that the worker's own are all there is.
        self.tuning: bool = spec.tuning
        self._suggestions = Suggestions(self._params, channel, spec.searching)

    def __repr__(self) -> str:
        return f"Job(trial={self.trial}, fold={self.fold}, attempt={self.attempt}, params={self.params})"

    @classmethod
    def local(
        cls,
        params: Mapping[str, Any] | None = None,
        *,
        fold: int | None = None,
        folds: int | None = None,
        seed: int = 0,
        data: str | os.PathLike[str] | None = None,
        dir: str | os.PathLike[str] | None = None,
    ) -> Job:
        """Make a job for calling a worker in this process, as in `train(Job.local({"units": 8}))`.

        Use it for debugging and tests. It seeds this process as isorun seeds a job's, and stores no run.
        Without `dir`, `job.dir` is a new temporary folder.
        """
        import tempfile

        if params is not None and not isinstance(params, Mapping):
            raise UsageError('params must be a dict of names and values, as in {"units": 32}.')
        if folds is not None and fold is None:
            fold = 0
        if fold is not None and not 0 <= fold < (folds or splits.DEFAULT_FOLDS):
            raise UsageError(f"There is no fold {fold} among {folds or splits.DEFAULT_FOLDS}; count from 0.")
        scratch = Path(tempfile.mkdtemp(prefix="isorun-local-"))
        output = Path(dir).absolute() if dir else scratch / "job"
        output.mkdir(parents=True, exist_ok=True)
        spec = Spec(
            token="local",
            folder=str(scratch),
            dir=str(output),
            checkpoint_dir=str(scratch / "checkpoints"),
            cache_dir=str(scratch / "cache"),
            cwd=os.getcwd(),
            params=dict(params or {}),
            fold=fold,
            folds=folds,
            run_seed=seed,
            data=os.path.abspath(data) if data else None,
        )
        seeding.seed_loaded(spec.seed)
        return cls(spec, Channel())

    def suggest_int(
        self, name: str, low: int, high: int, *, step: int = 1, log: bool = False, default: int | None = None
    ) -> int:
        """Return this trial's value of the parameter `name`: a whole number from `low` to `high`.

        In a search the sampler chooses it, once for all the trial's folds and retries. Outside a search
        it is `default`, or else the middle of the range. A value or range given with -p wins over both.
        """
        return self._suggestions.whole(name, low, high, step, log, default)

    def suggest_float(
        self,
        name: str,
        low: float,
        high: float,
        *,
        step: float | None = None,
        log: bool = False,
        default: float | None = None,
    ) -> float:
        """Like `suggest_int`, for any number from `low` to `high`. `log=True` suits a learning rate."""
        return self._suggestions.real(name, low, high, step, log, default)

    def suggest_categorical(
        self, name: str, choices: Sequence[_Choice], *, default: _Choice = _NO_DEFAULT
    ) -> _Choice:
        """Like `suggest_int`, for one of `choices`. Outside a search it is `default`, or else the first."""
        chosen: _Choice = self._suggestions.choice(name, choices, [] if default is _NO_DEFAULT else [default])
        return chosen

    @cached_property
    def hp(self) -> Any:
        """KerasTuner's `HyperParameters`, for a `build(hp)` function. It works as `suggest_int` does."""
        from isorun.job.frameworks.keras.hyperparameters import JobHyperParameters

        return JobHyperParameters(self._params, self._suggestions, self._channel.warn)

    def split(
        self, n: int, *, stratify: Any = None, groups: Any = None, ordered: bool = False, gap: int = 0
    ) -> tuple[Any, Any]:
        """Return two arrays of row positions: this fold's training rows and its validation rows.

        Every trial gets the same folds. Without --folds, this is the first of five splits, or the last
        of five if `ordered`.

        Args:
            n: The number of rows.
            stratify: Each row's class. Every fold then has about the same share of each class.
            groups: Each row's group, such as a patient or a day. No group is on both sides of a split.
            ordered: For a time series, with the oldest row first: validate only on later rows.
            gap: With `ordered`, how many rows (or groups) to leave out between the two parts.
        """
        self._split = splits.split(
            n, self.fold, self.folds, self._spec.split_seed, stratify, groups, ordered, gap
        )
        if self._spec.refit:
            import numpy as np

            self._split = self._split._replace(fit=np.arange(n))
        return self._split.fit, self._split.validation.copy()

    @property
    def previous(self) -> Path | None:
        """Under `isorun retrain`, the live version's folder for this fold, to start warm from. Else None.

        Only read from it: it is the model in production.
        """
        return Path(self._spec.previous) if self._spec.previous else None

    @property
    def refit(self) -> bool:
        """Whether this is `isorun refit`, where `split` gives every row for training."""
        self._asked_if_refit = True
        return self._spec.refit

    def epochs(self, default: int) -> int:
        """Return how long to train: `default` or, in a refit, the length that the folds found best."""
        return self._refit_length.epochs() or default

    def batch_size(self, default: int) -> int:
        """Return the batch size to use: the parameter `batch_size` if there is one, else `default`.

        After an out-of-memory error, isorun retries the job and this returns half as much.
        """
        requested = self.params.get("batch_size")
        size = number(default if requested is None else requested)
        if size is None or size < 1 or not size.is_integer():
            raise WorkerError(f"A batch size is a whole number from 1 up, not {requested or default!r}.")
        self._requested = int(size)
        actual = min(self._requested, self._spec.batch_size or self._requested)
        self._channel.send(BatchSize(self._requested, actual))
        return actual

    @property
    def accumulation_steps(self) -> int | None:
        """The value for a Keras optimizer's `gradient_accumulation_steps`.

        After isorun has cut the batch size, this keeps the effective batch as large as was requested.
        It is None as long as the batch size is unchanged.
        """
        requested = self._requested or self._spec.requested_batch_size
        if not requested or not self._spec.batch_size or requested <= self._spec.batch_size:
            return None
        if strategy.has_replicas(self._spec):
            message = (
                "Keras cannot accumulate gradients over several devices, so the effective batch is smaller"
            )
            self._channel.warn("no_accumulation", message)
            return None
        return max(2, round(requested / self._spec.batch_size))

    def report(self, step: float, **metrics: Any) -> None:
        """Record progress, as in `job.report(epoch, loss=0.3, val_loss=0.4)`.

        The values feed the live view, the learning curves and the pruner. This call ends the job if its
        trial is pruned, or if `loss` is NaN.
        """
        self._report(step, metrics, by_worker=True)

    def _report(self, step: float, metrics: Mapping[str, Any], by_worker: bool) -> None:
        position = number(step)
        if position is None or not math.isfinite(position):
            raise WorkerError("job.report takes the step first, as in job.report(epoch, loss=loss).")
        step = int(position) if position.is_integer() else position
        values = numbers(metrics, self._channel.warn, self._spec.objectives)
        self._fits.add_report(values, by_worker)
        memory = resident(os.getpid()).own
        pruned = self._channel.report(step, values, memory, wait=self._spec.prunable)
        if math.isnan(values.get("loss", 0)):
            raise Diverged(f"the loss became NaN at step {step}")
        if pruned:
            raise Pruned(f"pruned at step {step}")

    def warn(self, message: str, kind: str = "worker") -> None:
        """Attach a warning to this job. The run's summary shows one of each `kind`, and JSON has all."""
        self._channel.warn(str(kind)[:100], str(message))

    def callbacks(self) -> list[Any]:
        """Return Keras callbacks to put last in the list that you give to `model.fit`.

        They report each epoch, save checkpoints from which a retry resumes, and end the job if the loss
        becomes NaN or infinite.
        """
        from isorun.job.frameworks.keras.callbacks import callbacks_for

        return callbacks_for(self)

    @property
    def checkpoint_dir(self) -> Path:
        """A folder for your own checkpoints. A retry finds it as it was left, and success deletes it."""
        folder = Path(self._spec.checkpoint_dir)
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def save_oof(
        self, predictions: Any, ids: Any = None, *, y: Any = None, rows: Any = None, total: int | None = None
    ) -> None:
        """Save the predictions for the validation rows of the last `split`, in their order.

        `y` is those rows' true labels or amounts, which `isorun ensemble` and `isorun compare` score against.
        A refit saves nothing, as it has trained on these rows.

        A worker that split only some of its file's rows gives their positions in the file as `rows`,
        and the file's length as `total`.
        """
        if not self._spec.refit:
            from isorun.predictions import oof

            oof.save(self.dir / OOF_FILE, predictions, ids, rows, total, self._split, y)

    def cache(self, name: str, function: Callable[[], Any]) -> Any:
        """Return the arrays that `function` returns, computing them only once in the whole run.

        The first job to ask for `name` calls `function`. Every job then memory-maps the result, so the
        data is in memory once. Put whatever the result depends on into `name`.
        """
        from isorun.job.cache import cached

        return cached(Path(self._spec.cache_dir), name, function, self._channel.alive)

    def strategy(self) -> Any:
        """Return the strategy that trains on all this job's devices. Build the model in its `scope()`.

        On TensorFlow this is a `tf.distribute` strategy. On JAX and PyTorch it has only `scope()` and
        `num_replicas_in_sync`, and on JAX the call sets `keras.distribution.DataParallel`.
        """
        return strategy.for_job(self._spec, self._channel.warn)

    def _check_refit(self) -> None:
        """Warn if the worker that has just returned cannot have known that it was to train on all rows."""
        if self._spec.refit and not (self._spec.command or self._split or self._asked_if_refit):
            message = "the worker neither called job.split nor read job.refit, so it may have left rows out"
            self._channel.warn("refit_ignored", message)

    def _evidence(self, value: Any) -> Returned:
        """What the keeper needs to settle the score of a worker that returned `value`."""
        values = from_return_value(value, self._channel.warn, self._spec.objectives)
        if values:
            self._fits.trace(entries(value))
            self._fits.returned_history = history_of(value) is not None
        return Returned("returned", values, record=self._fits.to_json())

    def _unread(self) -> list[str]:
        return sorted(self._params.unread)
