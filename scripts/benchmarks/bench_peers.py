"""The peers of runner.py, each as its documentation would have it. One runs for each call:

    python bench_peers.py PEER FOLDER NUMBER

NUMBER is 1 for jit_compile=True, or a search's seed. Only a process that trains imports Keras.
"""

from __future__ import annotations

import gc
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

JOBS = 20
TRIALS = 30
CORES = len(os.sched_getaffinity(0))
LR = (1e-5, 1.0)
UNITS = (4, 128)
_THREADS = ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def job(folder: Path, jit: int, number: int) -> float:
    import bench_work
    import keras

    keras.backend.clear_session()
    return bench_work.conv_net(number % 5, bool(jit), folder / str(number))


def fold_scores(lr: float, units: int) -> Iterator[float]:
    """The mean so far, after each fold."""
    import bench_work
    import keras

    scores = []
    for fold in range(5):
        keras.backend.clear_session()
        scores.append(bench_work.dense_net(fold, lr, units))
        yield mean(scores)


def interpreters(folder: Path, jit: int) -> None:
    code = "import sys, bench_peers as p; p.job(p.Path(sys.argv[1]), *map(int, sys.argv[2:]))"
    commands = [[sys.executable, "-c", code, str(folder), str(jit), str(number)] for number in range(JOBS)]
    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(subprocess.check_call, commands))


def optuna_loop(folder: Path, jit: int) -> None:
    import optuna

    for name in _THREADS:  # One process, so it gets every core.
        del os.environ[name]
    optuna.create_study().optimize(lambda trial: job(folder, jit, trial.number), n_trials=JOBS)


def joblib_pool(folder: Path, jit: int) -> None:
    from joblib import Parallel, delayed

    Parallel(n_jobs=CORES, batch_size=1)(delayed(job)(folder, jit, number) for number in range(JOBS))


def bare_fork(folder: Path, jit: int) -> None:
    import bench_work

    gc.freeze()
    for number in range(JOBS + CORES):
        if number >= CORES:
            os.wait()
        if number < JOBS and not os.fork():
            bench_work.conv_net(number % 5, bool(jit), folder / str(number))
            os._exit(0)


@contextmanager
def _private_ray() -> Iterator[Any]:
    """`ray.tune`, on a Ray that stays on loopback and reports to nobody."""
    from isorun.launch.ray.environment import for_private_cluster

    with tempfile.TemporaryDirectory(prefix="ray-", ignore_cleanup_errors=True) as home:
        os.environ.update(for_private_cluster(home), TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1")
        os.environ.pop("RAY_enable_worker_prestart", None)  # Ray's default is the quicker.
        import ray
        from ray import tune

        ray.init("local", num_cpus=CORES, include_dashboard=False, log_to_driver=False, _temp_dir=home)
        try:
            yield tune
        finally:
            ray.shutdown()


def ray_tune(folder: Path, jit: int, reuse: bool) -> None:
    with _private_ray() as tune:
        tune.Tuner(
            lambda config: {"accuracy": job(folder, jit, config["number"])},
            param_space={"number": tune.grid_search(list(range(JOBS)))},
            tune_config=tune.TuneConfig(reuse_actors=reuse),
            run_config=tune.RunConfig(storage_path=str(folder / "ray"), verbose=0),
        ).fit()


def _optuna_worker(journal: str, seed: int, trials: int) -> float:
    import optuna
    from optuna.storages.journal import JournalFileBackend, JournalStorage

    def objective(trial: optuna.Trial) -> float:
        lr, units = trial.suggest_float("lr", *LR, log=True), trial.suggest_int("units", *UNITS, log=True)
        for fold, score in enumerate(fold_scores(lr, units)):
            trial.report(score, fold)
            if fold < 4 and trial.should_prune():
                raise optuna.TrialPruned
        return score

    study = optuna.create_study(
        study_name="search",
        storage=JournalStorage(JournalFileBackend(journal)),
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=seed),
        pruner=optuna.pruners.MedianPruner(),
        load_if_exists=True,
    )
    while len(study.trials) < trials:
        study.optimize(objective, n_trials=1)
    return study.best_value


def optuna_search(folder: Path, seed: int) -> None:
    from joblib import Parallel, delayed

    journal = str(folder / "journal")
    workers = (delayed(_optuna_worker)(journal, seed * CORES + index, TRIALS) for index in range(CORES))
    print(max(Parallel(n_jobs=CORES)(workers)))


def ray_search(folder: Path, seed: int) -> None:
    def trial(config: dict[str, Any]) -> None:
        from ray import tune

        for score in fold_scores(config["lr"], config["units"]):
            tune.report({"score": score})

    with _private_ray() as tune:
        from ray.tune.schedulers import ASHAScheduler
        from ray.tune.search.optuna import OptunaSearch

        results = tune.Tuner(
            trial,
            param_space={"lr": tune.loguniform(*LR), "units": tune.lograndint(UNITS[0], UNITS[1] + 1)},
            tune_config=tune.TuneConfig(
                metric="score",
                mode="max",
                num_samples=TRIALS,
                search_alg=OptunaSearch(seed=seed),
                scheduler=ASHAScheduler(max_t=5),
                max_concurrent_trials=CORES,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(storage_path=str(folder / "ray"), verbose=0),
        ).fit()
    print(max(each.metrics["score"] for each in results if each.metrics["training_iteration"] == 5))


PEERS: dict[str, Callable[[Path, int], None]] = {
    "ray": partial(ray_tune, reuse=False),
    "interpreters": interpreters,
    "optuna": optuna_loop,
    "ray-reuse": partial(ray_tune, reuse=True),
    "joblib": joblib_pool,
    "fork": bare_fork,
    "optuna-search": optuna_search,
    "ray-search": ray_search,
}

if __name__ == "__main__":
    os.environ.update(dict.fromkeys(_THREADS, "1"), PYTHONPATH=str(Path(__file__).absolute().parent))
    PEERS[sys.argv[1]](Path(sys.argv[2]).absolute(), int(sys.argv[3]))
