"""Twenty trials of the Keras job, one at a time: python optuna_study.py plain|isolated"""

import sys
from pathlib import Path

import optuna
import with_keras


def objective(trial):
    (folder := Path(str(trial.number))).mkdir()
    return with_keras.fit(trial.suggest_int("fold", 0, 4), folder)


if __name__ == "__main__":
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    if sys.argv[1] == "isolated":
        import isorun

        study = isorun.isolate(study)
    study.optimize(objective, n_trials=20)
