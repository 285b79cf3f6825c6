"""One measurement of isolation.py. Its last line of output is JSON."""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import isorun

if sys.argv[1:2] == ["calls"] and sys.argv[3] != "none":
    import tensorflow as tf


def empty() -> int:
    return os.getpid()


def empty_with_tensorflow() -> int:
    return os.getpid() if tf else 0


def calls(pool_name: str, tensorflow: str, count: str) -> dict[str, Any]:
    function = empty_with_tensorflow if tensorflow == "child" else empty

    def each(call: Callable[[], int]) -> dict[str, Any]:
        pids, began = {call()}, time.perf_counter()
        pids |= {call() for _ in range(int(count))}
        assert len(pids) == int(count) + 1
        return {"milliseconds": 1000 * (time.perf_counter() - began) / int(count)}

    if pool_name == "loop":
        times, pids = [], set()
        for _ in isorun.isolate(range(int(count) + 1)):
            pids.add(function())
            times.append(time.monotonic())
        assert len(pids) == int(count) + 1
        return {"milliseconds": 1000 * (times[-1] - times[0]) / int(count)}
    if pool_name == "call":
        return each(lambda: isorun.call(function))
    if pool_name == "pebble":
        import pebble

        with pebble.ProcessPool(max_workers=1, max_tasks=1) as other:
            return each(lambda: other.schedule(function).result())
    with (
        isorun.Executor(1)
        if pool_name == "executor"
        else ProcessPoolExecutor(1, max_tasks_per_child=1) as pool
    ):
        return each(lambda: pool.submit(function).result())


def own_memory(pid: int | str = "self") -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(status.split("RssAnon:")[1].split()[0])


def bytes_written() -> int:
    return int(Path("/proc/self/io").read_text().split("wchar:")[1].split()[0])


def array_files() -> list[str]:
    mapped = [line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()]
    return [path for path in mapped if "/array-" in path]


def reading_passes() -> dict[str, Any]:
    import numpy as np

    from isorun.pickling.live import reply

    replies, read = [], reply.read

    def measured(path: Path, *rest: Any) -> Any:
        replies.append(sum(each.stat().st_size for each in path.parent.glob("*.pickle")))
        return read(path, *rest)

    reply.read = measured  # type: ignore[assignment]
    data, totals, files, times = np.random.default_rng(0).random(2**27), set(), set(), []
    before, began = bytes_written(), time.monotonic()
    for _ in isorun.isolate(range(5)):
        times.append(time.monotonic())
        totals.add(float(data.sum()))
        files.update(array_files())
    assert totals == {float(data.sum())} and len(replies) == 5
    return {
        "written": bytes_written() - before,
        "files": len(files),
        "reply": max(replies),
        "first": times[0] - began,
        "further": (times[-1] - times[0]) / 4,
    }


def array() -> dict[str, Any]:
    import numpy as np
    import optuna

    data = np.random.default_rng(0).random(2**27)

    def objective(trial: optuna.Trial) -> float:
        total = float(data.sum())
        trial.set_user_attr("files", array_files())
        trial.set_user_attr("memory", own_memory())
        return total

    study, began = optuna.create_study(), time.perf_counter()
    isorun.isolate(study).optimize(objective, n_trials=50)
    assert {trial.value for trial in study.trials} == {float(data.sum())}
    return {
        "study": time.perf_counter() - began,
        "written": bytes_written(),
        "files": len({path for trial in study.trials for path in trial.user_attrs["files"]}),
        "child": max(trial.user_attrs["memory"] for trial in study.trials),
    }


def digits() -> tuple[Any, Any]:
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    return (x / 16).astype("float32").reshape(-1, 8, 8, 1), y


def build(units: int, rate: float, xla: str) -> Any:
    import keras

    layers = [keras.layers.Conv2D(16, 3, activation="relu"), keras.layers.Flatten()]
    layers += [keras.layers.Dense(units, "relu"), keras.layers.Dense(10, "softmax")]
    model = keras.Sequential([keras.Input((8, 8, 1)), *layers])
    optimizer, loss = keras.optimizers.Adam(rate), "sparse_categorical_crossentropy"
    model.compile(optimizer, loss, metrics=["accuracy"], jit_compile=xla == "True")
    return model


def memory_in_use(caller: int) -> int:
    """This process's memory, and the caller's too if this is a child."""
    return sum(map(own_memory, {os.getpid(), caller}))


def wrapped(search: Any, way: str) -> Any:
    return search if way == "plain" else isorun.isolate(search, jobs=2 if way == "jobs=2" else None)


def optuna_study(way: str, trials: str, xla: str) -> dict[str, Any]:
    import keras
    import optuna

    (x, y), caller = digits(), os.getpid()

    def objective(trial: optuna.Trial) -> float:
        keras.backend.clear_session()
        units, rate = trial.suggest_int("units", 32, 96), trial.suggest_float("lr", 1e-4, 1e-2, log=True)
        model = build(units, rate, xla)
        history = model.fit(x, y, validation_split=0.2, epochs=5, verbose=0)
        trial.set_user_attr("memory", memory_in_use(caller))
        return float(history.history["val_accuracy"][-1])

    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    wrapped(study, way).optimize(objective, n_trials=int(trials))
    return {"memory": [trial.user_attrs["memory"] for trial in study.trials]}


def tuner_search(way: str, trials: str, xla: str) -> dict[str, Any]:
    import keras
    import keras_tuner

    def hypermodel(hp: Any) -> Any:
        return build(hp.Int("units", 32, 96), hp.Float("lr", 1e-4, 1e-2, sampling="log"), xla)

    def note_memory(logs: object) -> None:
        with open("memory.txt", "a") as file:
            print(memory_in_use(caller), file=file)

    (x, y), caller = digits(), os.getpid()
    tuner = keras_tuner.RandomSearch(hypermodel, "val_accuracy", max_trials=int(trials), seed=1)
    callbacks = [keras.callbacks.LambdaCallback(on_train_end=note_memory)]
    wrapped(tuner, way).search(x, y, validation_split=0.2, epochs=5, verbose=0, callbacks=callbacks)
    return {"memory": list(map(int, Path("memory.txt").read_text().split()))}


if __name__ == "__main__":
    parts: dict[str, Any] = {"calls": calls, "array": array, "optuna": optuna_study, "tuner": tuner_search}
    parts["reading_passes"] = reading_passes
    print(json.dumps(parts[sys.argv[1]](*sys.argv[2:])))
