"""Predicts a shop's daily sales from the weekday, the season, promotions and the number of visitors."""

import csv
from datetime import date

import numpy as np


def read(path):
    with open(path, newline="") as file:
        rows = list(csv.DictReader(file))
    days = [date.fromisoformat(row["date"]) for row in rows]
    season = np.array([day.timetuple().tm_yday for day in days]) * 2 * np.pi / 365
    weekdays = np.eye(7)[[day.weekday() for day in days]]
    promo, visitors, sales = (
        np.array([float(row.get(name) or "nan") for row in rows]) for name in ("promo", "visitors", "sales")
    )
    return np.column_stack([weekdays, np.sin(season), np.cos(season), promo, np.log(visitors)]), sales


def train(job):
    x, sales = read(job.data)
    # The gate has kept the newest rows back, so the model needs no validation rows of its own.
    print("Training on all rows." if job.refit else "Training for the gate.")
    weights = np.linalg.solve(x.T @ x + 0.01 * np.eye(x.shape[1]), x.T @ np.log(sales))
    np.save(job.dir / "weights.npy", weights)


def predict(model_dir, data):
    return np.exp(read(data)[0] @ np.load(model_dir / "weights.npy"))


def evaluate(predictions, data):
    return {"mae": np.abs(predictions - read(data)[1]).mean()}
