"""What the jobs of frameworks.py share: a fold of scikit-learn's 8x8 digits, and a mark of the weights."""

import hashlib

from sklearn.datasets import load_digits
from sklearn.model_selection import StratifiedKFold

EPOCHS, BATCH = 5, 32


def fold_of(fold):
    digits = load_digits()
    x, y = (digits.data / 16).astype("float32"), digits.target
    fit, val = list(StratifiedKFold(5, shuffle=True, random_state=0).split(x, y))[fold]
    return x[fit], y[fit], x[val], y[val]


def mark(folder, arrays):
    (folder / "weights.sha256").write_text(hashlib.sha256(b"".join(map(bytes, arrays))).hexdigest())


def as_worker(fit):
    def train(job):
        job.params.get("repeat")
        return {"val_accuracy": fit(job.fold, job.dir)}

    return train
