"""Other tools' searches on an LCBench task, each with its own defaults."""

from __future__ import annotations

import datetime
from typing import Any

from lcbench_task import EPOCHS, SPACE, Task


def optuna_search(task: Task, seed: int, sampler: str, hyperband: bool = False) -> None:
    import optuna

    def suggest(trial: optuna.Trial, name: str, low: float, high: float, log: bool, whole: bool) -> float:
        if not whole:
            return trial.suggest_float(name, low, high, log=log)
        if log and sampler == "GPSampler":
            # Its line search over a wide range of whole numbers makes each proposal several times slower.
            return round(trial.suggest_float(name, low, high, log=True))
        return trial.suggest_int(name, int(low), int(high), log=log)

    def objective(trial: optuna.Trial) -> float:
        params = {name: suggest(trial, name, *scale) for name, scale in SPACE.items()}
        for epoch, accuracy in enumerate(task.train(params), 1):
            if hyperband and epoch < EPOCHS:
                trial.report(accuracy, epoch)
                if trial.should_prune():
                    raise optuna.TrialPruned
        return accuracy

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(
        direction="maximize",
        # Hyperband assigns brackets by the study's name.
        study_name=f"seed-{seed}",
        sampler=getattr(optuna.samplers, sampler)(seed=seed),
        pruner=optuna.pruners.HyperbandPruner(max_resource=EPOCHS) if hyperband else None,
    )
    while task.has_budget:
        study.optimize(objective, n_trials=1)


def syne_tune_search(task: Task, seed: int, method: str) -> None:
    from syne_tune import config_space
    from syne_tune.backend.trial_status import Trial
    from syne_tune.optimizer import baselines
    from syne_tune.optimizer.scheduler import SchedulerDecision

    space: dict[str, Any] = {
        name: getattr(config_space, "log" * log + ("randint" if whole else "uniform"))(low, high)
        for name, (low, high, log, whole) in SPACE.items()
    }
    scheduler = getattr(baselines, method)(
        space, metric="accuracy", time_attr="epoch", max_t=EPOCHS, do_minimize=False, random_seed=seed
    )
    number = 0
    while task.has_budget:
        trial = Trial(number, scheduler.suggest().config, datetime.datetime.now())
        scheduler.on_trial_add(trial)
        for epoch, accuracy in enumerate(task.train(trial.config), 1):
            result = {"epoch": epoch, "accuracy": accuracy}
            if epoch == EPOCHS:
                scheduler.on_trial_complete(trial, result)
            elif scheduler.on_trial_result(trial, result) == SchedulerDecision.STOP:
                scheduler.on_trial_remove(trial)
                break
        number += 1
