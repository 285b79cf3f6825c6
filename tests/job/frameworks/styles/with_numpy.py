"""Loops in NumPy and scikit-learn, and trees."""

import copy
import pickle

import numpy as np
from common import EPOCHS, X, Y, begin_epoch, loss_of, main, style, train  # noqa: F401


def from_array(folder):
    return X @ np.load(folder / "w.npy")


def from_pickle(folder):
    return pickle.loads((folder / "model.pkl").read_bytes()).predict(X)


def descend(w):
    return w - 0.15 * X.T @ (X @ w - Y) / len(X)


@style(from_array)
def best_file_with_own_checkpoint(job):
    last = job.checkpoint_dir / "last.pkl"
    w, best, start = pickle.loads(last.read_bytes()) if last.exists() else (np.zeros((4, 1)), np.inf, 0)
    for epoch in range(start, job.epochs(EPOCHS)):
        begin_epoch(epoch)
        w = descend(w)
        job.report(epoch, val_loss=(loss := loss_of(X @ w)))
        if loss < best:
            best = loss
            np.save(job.dir / "w.npy", w)
        last.write_bytes(pickle.dumps((w, best, epoch + 1)))


@style(from_array)
def best_array_in_memory(job):
    w, best = np.zeros((4, 1)), np.inf
    for epoch in range(EPOCHS):
        w = descend(w)
        if (loss := loss_of(X @ w)) < best:
            best, kept = loss, w.copy()
        job.report(epoch, val_loss=loss)
    np.save(job.dir / "w.npy", kept)


@style(from_array)
def last_array_but_returns_the_minimum(job):
    w, losses = np.zeros((4, 1)), []
    for epoch in range(EPOCHS):
        w = descend(w)
        losses.append(loss_of(X @ w))
        job.report(epoch, val_loss=losses[-1])
    np.save(job.dir / "w.npy", w)
    return {"val_loss": min(losses)}


@style(from_pickle)
def script_best_estimator_in_memory(job):
    from sklearn.linear_model import SGDRegressor

    model, best = SGDRegressor(learning_rate="constant", eta0=0.002, random_state=0), np.inf
    for epoch in range(EPOCHS):
        model.partial_fit(X, Y[:, 0])
        print(f"epoch {epoch} val_loss: {(loss := loss_of(model.predict(X)))}")
        if loss < best:
            best, kept = loss, copy.deepcopy(model)
    (job.dir / "model.pkl").write_bytes(pickle.dumps(kept))


def from_booster(folder):
    import xgboost

    return xgboost.Booster(model_file=folder / "model.json").predict(xgboost.DMatrix(X))


def boosted(**options):
    import xgboost

    rows = xgboost.DMatrix(X, Y)
    sets = [(rows, "train"), (xgboost.DMatrix(X, Y / 2), "valid")]
    return xgboost.train({"eta": 0.15, "nthread": 1}, rows, 30, evals=sets, **options)


@style(from_booster)
def script_xgboost_stops_and_keeps_all_rounds(job):
    boosted(early_stopping_rounds=3).save_model(job.dir / "model.json")


@style(from_booster)
def xgboost_cut_to_the_best(job):
    booster = boosted(early_stopping_rounds=3)
    booster[: booster.best_iteration + 1].save_model(job.dir / "model.json")


@style(from_booster)
def xgboost_saves_the_best(job):
    from xgboost.callback import EarlyStopping

    boosted(callbacks=[EarlyStopping(rounds=3, save_best=True)]).save_model(job.dir / "model.json")


@style(from_pickle)
def script_xgboost_estimator(job):
    from xgboost import XGBRegressor

    model = XGBRegressor(learning_rate=0.15, early_stopping_rounds=3, n_jobs=1)
    (job.dir / "model.pkl").write_bytes(pickle.dumps(model.fit(X, Y, eval_set=[(X, Y / 2)])))


@style(from_pickle)
def xgboost_dart_evaluates_its_best_round_again(job):
    from xgboost import XGBRegressor

    model = XGBRegressor(booster="dart", rate_drop=0.3, learning_rate=0.3, early_stopping_rounds=3, n_jobs=1)
    (job.dir / "model.pkl").write_bytes(pickle.dumps(model.fit(X, Y, eval_set=[(X, Y / 2)])))


def from_text(folder):
    import lightgbm

    return lightgbm.Booster(model_file=folder / "model.txt").predict(X)


LEAVES = {"learning_rate": 0.2, "min_child_samples": 2, "verbosity": -1, "n_jobs": 1}


@style(from_text)
def lightgbm_stops(job):
    import lightgbm

    rows = lightgbm.Dataset(X, Y[:, 0])
    sets = [rows, lightgbm.Dataset(X, Y[:, 0] / 2)]
    lightgbm.train(LEAVES | {"metric": "l2", "early_stopping": 3}, rows, 30, sets).save_model(
        job.dir / "model.txt"
    )


@style(from_pickle)
def script_lightgbm_estimator(job):
    import lightgbm

    callbacks = [lightgbm.early_stopping(3), lightgbm.log_evaluation()]
    model = lightgbm.LGBMRegressor(**LEAVES).fit(X, Y[:, 0], eval_set=[(X, Y[:, 0] / 2)], callbacks=callbacks)
    (job.dir / "model.pkl").write_bytes(pickle.dumps(model))


@style(from_pickle)
def lightgbm_never_stops(job):
    import lightgbm

    model = lightgbm.LGBMRegressor(n_estimators=12, **LEAVES).fit(X, Y[:, 0], eval_set=[(X, Y[:, 0] / 2)])
    (job.dir / "model.pkl").write_bytes(pickle.dumps(model))


@style(from_text)
def lightgbm_saves_some_rounds_of_the_first_fit(job):
    import lightgbm

    rows, held_out = lightgbm.Dataset(X, Y[:, 0]), lightgbm.Dataset(X, Y[:, 0] / 2)
    first, _ = (lightgbm.train(LEAVES | {"metric": "l2"}, rows, count, [held_out]) for count in (12, 2))
    first.save_model(job.dir / "model.txt", num_iteration=4)


@style(from_booster)
def xgboost_saves_some_rounds_of_the_first_fit(job):
    first, _ = boosted(), boosted(early_stopping_rounds=1)
    first[:3].save_model(job.dir / "model.json")


def best_in_memory(job):
    weights = [np.zeros((4, 1))]
    for epoch in range(EPOCHS):
        weights.append(w := descend(weights[-1]))
        job.report(epoch, val_loss=loss_of(X @ w))
    return min(weights, key=lambda each: loss_of(X @ each))


@style(lambda folder: X @ np.loadtxt(folder / "w.csv"))
def best_array_as_text(job):
    np.savetxt(job.dir / "w.csv", best_in_memory(job))


@style(lambda folder: X @ np.loadtxt(folder / "w.csv", skiprows=1))
def best_array_rounded_under_a_header_and_beside_a_log(job):
    np.savetxt(job.dir / "w.csv", best_in_memory(job), "%.6f", header="weight", comments="")
    (job.dir / "log.csv").write_text("epoch,rate\n0,0.15\n")


@style(lambda folder: X @ np.load(folder / "w.npz")["w"])
def best_array_converted_and_compressed(job):
    np.savez_compressed(job.dir / "w.npz", w=best_in_memory(job).astype("float32"))


if __name__ == "__main__":
    main()
