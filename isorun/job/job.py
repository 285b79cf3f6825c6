"""`Job`: all that a worker gets from isorun."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from isorun.core import placeholders, secrets
from isorun.core.messages import BatchSize, Message
from isorun.core.protocol import OOF_FILE, OUTBOX_FILE, SPEC_FILE, Returned, Spec
from isorun.core.records import Metrics
from isorun.errors import UsageError, WorkerError
from isorun.job import seeding, splits, strategy
from isorun.job.channel import Channel
from isorun.job.early_endings import Diverged, Pruned
from isorun.job.fit import Fit
from isorun.job.frameworks.keras.renamed import RenamedMetrics
from isorun.job.metrics import entries, from_return_value, history_of, number, numbers
from isorun.job.params import WatchedParams, with_variables
from isorun.job.refit import RefitLength
from isorun.job.scores import marks
from isorun.job.scores.fits import FitLog
from isorun.job.scores.journal import Journal
from isorun.job.suggest import Suggestions
from isorun.system.interpreter import python_command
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
        dir: A folder for the model and whatever else the job saves. It is empty, unless this is a retry
            that carries on from a checkpoint.
    """

    def __init__(self, spec: Spec, channel: Channel) -> None:
        self._spec = spec
        self._channel = channel
        self._split: splits.Split | None = None
        self._requested: int | None = None
        self._fits = FitLog(RenamedMetrics(spec.objectives).aliases)
        self._asked_if_refit = False
        self._refit_length = RefitLength(spec)
        self._journal = Journal(spec)
        self._pid = os.getpid()
        # The framework's fit that is running, and the step from which the next one counts.
        self._fit: Fit | None = None
        self._next_step = 0
        self._reported_names: set[str] = set()
        # A rank that was inherited from whatever started isorun says nothing about the job's processes.
        self._outer_rank = _rank_variable()
        self._params = WatchedParams(with_variables(spec))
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

    def __getstate__(self) -> dict[str, Any]:
        """The copy in a process that the job spawns reaches the keeper through a file."""
        if not self._channel.connection:
            return vars(self)
        return vars(self) | {"_channel": Channel(outbox=os.path.join(self._spec.folder, OUTBOX_FILE))}

    def __repr__(self) -> str:
        params = secrets.masked(self._spec.params)
        return f"Job(trial={self.trial}, fold={self.fold}, attempt={self.attempt}, params={params})"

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
        if not self._refit_length.fits_begun:
            self._record(asked_epochs=number(default))
        return self._refit_length.epochs() or default

    @property
    def probe(self) -> bool:
        """Whether this is `isorun probe`, which needs only a few batches of training."""
        return self._spec.probe

    @property
    def rank(self) -> int:
        """This process's rank in distributed training, or else 0. Only rank 0's reports count."""
        group = sys.modules.get("torch.distributed")
        if group and hasattr(group, "is_initialized") and group.is_initialized():
            return int(group.get_rank())
        return 0 if (rank := _rank_variable()) == self._outer_rank else rank

    @property
    def rank_command(self) -> list[str] | None:
        """The command that runs a worker again as another rank. None for a script, which is its own."""
        path = os.path.join(self._spec.folder, SPEC_FILE)
        return None if self._spec.command else python_command("isorun.child.ranks", path)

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
        if self.rank:
            return
        values = numbers(metrics, self._channel.warn, self._spec.objectives)
        self._fits.add_report(values, by_worker)
        self._reported_names |= values.keys()
        if self._fit:
            self._fit._own |= values
            self._fit._own_steps.append(step)
        elif self._journal.holds_score(values) and not self._fits.fits:
            self._journal.remember(metrics, values)
            self._record(
                step=step, values=values, marks=marks.of_callers(), files=self._journal.changed_files()
            )
        else:
            self._journal.add_unscored(step=step, values=values)
        pruned = self._send_report(step, values)
        if math.isnan(values.get("loss", 0)):
            raise Diverged(f"the loss became NaN at step {step}")
        if pruned:
            raise Pruned(f"pruned at step {step}")

    def _send_report(self, step: float, values: Metrics) -> bool:
        return self._channel.report(step, values, resident(os.getpid()).own, wait=self._spec.prunable)

    def _show_unasked(self, step: float, values: Metrics) -> None:
        """Report for a framework those of its metrics that the job does not report itself."""
        left = {name: value for name, value in values.items() if name not in self._reported_names}
        if left and not self.rank and self._send_report(step, left):
            raise Pruned(f"pruned at step {step}")

    def _record(self, **entry: Any) -> None:
        if not self.rank:
            self._journal.add(**entry)
            if entry.get("marks") and "fit" not in entry:
                self._journal.mark_next_saves()

    def _tell(self, message: Message) -> None:
        if not self.rank:
            self._channel.send(message)

    def keep(self, step: float) -> None:
        """Say that the saved model is that of this reported step. It sets the score and a refit's length."""
        if (position := number(step)) is None or not math.isfinite(position):
            raise WorkerError(f"job.keep takes a step that was given to job.report, and not {step!r}.")
        self._record(keep=int(position) if position.is_integer() else position)

    def saved(self, path: str | os.PathLike[str]) -> None:
        """Say that a model was saved outside `job.dir`, so that its step can be found there too."""
        if not self.rank:
            self._journal.watch(os.fsdecode(path))

    def fit(self, identity: object = None) -> Fit:
        """For a framework's callback: `with job.fit() as fit` surrounds one call that trains a model.

        A retry resumes the fit only if the `repr` of `identity`, such as the model's settings, is the same.
        """
        return Fit(self, identity)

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
        if not (self._spec.refit or self.rank):
            from isorun.predictions import oof

            oof.save(self.dir / OOF_FILE, predictions, ids, rows, total, self._split, y)

    def cache(self, name: str, function: Callable[[], Any], *, shared: bool = False) -> Any:
        """Return the arrays that `function` returns, computing them only once in the whole run.

        The first job to ask for `name` calls `function`. Every job then memory-maps the result, so the
        data is in memory once. Jobs in which the function can see other values, such as another parameter
        or another fold's rows, each call it. With `shared`, the name alone decides.
        """
        from isorun.job.cache import cached
        from isorun.job.cache_draws import Draws
        from isorun.job.cache_inputs import CacheInputs

        folder, draws = Path(self._spec.cache_dir), Draws(name, self._spec.run_seed)
        if shared and callable(function):
            return cached(folder, name, lambda: draws.during(function)[0], self._channel.alive)
        inputs = CacheInputs(self, self._params, bool(self._spec.command), draws)
        return cached(folder, name, function, self._channel.alive, inputs)

    def strategy(self) -> Any:
        """Return the strategy that trains on all this job's devices. Build the model in its `scope()`.

        On TensorFlow this is a `tf.distribute` strategy. On JAX and PyTorch it has only `scope()` and
        `num_replicas_in_sync`, and on JAX the call sets `keras.distribution.DataParallel`.
        """
        return strategy.for_job(self._spec, self._channel.warn)

    def _check(self) -> None:
        """Fail a worker that has returned, if it cannot have trained what it was asked to."""
        spec = self._spec
        if spec.task != "train":
            return
        is_told = "refit" in placeholders.names_in(spec.command or [])
        if spec.held_rows_out and not (self._split or self._asked_if_refit or is_told):
            raise WorkerError(
                "The worker neither called job.split nor read job.refit, so it cannot have known to train "
                "on all rows. Take the rows from job.split, or use all of them when job.refit is true."
            )
        if not spec.command and (twins := self._params.misspelt()):
            raise WorkerError(
                f"The parameter {twins[0]} was given and never read, while the worker asked for {twins[1]} "
                "and used its default. Spell them alike."
            )

    def _evidence(self, value: Any) -> Returned:
        """What the keeper needs to settle the score of a worker that returned `value`."""
        values = from_return_value(value, self._channel.warn, self._spec.objectives)
        if values:
            self._fits.trace(entries(value))
            self._journal.trace(entries(value))
            self._fits.returned_history = history_of(value) is not None
        has_record = self._fits.fits or self._fits.returned_history
        return Returned("returned", values, record=self._fits.to_json() if has_record else None)

    def _unread(self) -> list[str]:
        return sorted(self._params.unread)


def _rank_variable() -> int:
    text = os.environ.get("RANK") or os.environ.get("LOCAL_RANK") or ""
    return int(text) if text.isdecimal() else 0
