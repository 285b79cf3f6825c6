"""A seeded year of nightly retraining: what the checks and the gate catch, and their false alarms.

The exports are written as CSV and go through isorun's own reader, checks and gate rules. Only the
child processes are left out: the model, a ridge regression, is fitted in this process.

    python scripts/benchmarks/nightly_simulation.py                  20 models, 365 nights
    python scripts/benchmarks/nightly_simulation.py --quick          4 models, 60 nights
    python scripts/benchmarks/nightly_simulation.py --sizes          what is missed as faults get smaller
    python scripts/benchmarks/nightly_simulation.py --series FILE    the checks on a real time series
"""

from __future__ import annotations

import argparse
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas import DataFrame as Frame

from isorun.retraining.checks.reading import Data, read_table
from isorun.retraining.checks.run import Profile, Report, check, compare
from isorun.retraining.checks.settings import Checks
from isorun.retraining.gate import rules
from isorun.retraining.gate.rules import Noise, Score
from isorun.retraining.gate.settings import AUTO, Gate

GATE = Gate(None, "mae", False, tolerance=AUTO, time="date", last="14d")
CHECKS = Checks(time="date", target="sales")
PRODUCTS = ["bread", "milk", "fruit", "coffee", "cheese", "fish"]
FAULT_RATE = 0.03


def shop(random: np.random.Generator, days: int, products: int) -> Frame:
    """Sales with growth, a yearly and a weekly season, a wandering level, peaks, price rises and gaps."""
    dates = pd.date_range("2022-01-01", periods=days) + pd.Timedelta(days=int(random.integers(365)))
    day, season = np.arange(days), 2 * np.pi * dates.day_of_year.to_numpy() / 365
    temperature = 11 - 10 * np.cos(season - 0.3) + random.normal(0, 3.5, days)
    level = random.uniform(-0.05, 0.45) * day / 365 + random.uniform(0.1, 0.35) * np.sin(
        season + random.uniform(0, 6)
    )
    level += random.normal(0, 0.2, 7)[dates.day_of_week] + random.normal(0, 0.008, days).cumsum()
    level += np.log(2) * ((dates.month == 12) & (dates.day >= 21) & (dates.day <= 23))
    visitors = random.uniform(100, 900) * np.exp(level + random.normal(0, 0.15, days))
    parts = []
    for number, product in enumerate(PRODUCTS[:products]):
        promo = random.random(days) < 0.12
        price = random.uniform(2, 9) * 1.03 ** (day // random.integers(100, 200)) * np.where(promo, 0.8, 1)
        mean = random.uniform(40, 200) * np.exp(level + 0.3 * promo + 0.01 * (temperature - 11))
        sales = mean * np.exp(random.normal(0, random.uniform(0.1, 0.25), days))
        columns = {"date": dates, "product": product, "price": price, "promo": promo * 1.0}
        part = Frame(columns | {"temperature": temperature, "visitors": visitors.round(), "sales": sales})
        # The last product of a large shop is launched during the year.
        parts.append(part[days - 150 :] if number == len(PRODUCTS) - 1 else part)
    frame = pd.concat(parts).sort_values("date", kind="stable", ignore_index=True)
    frame.loc[frame.date.isin(dates[random.random(days) < 0.01]), "temperature"] = np.nan
    return frame.round(dict.fromkeys(("price", "temperature", "sales"), 2))


def _newest(frame: Frame) -> Any:
    return frame.date == frame.date.max()


def _changed(frame: Frame, name: str, values: Any, rows: Any = True) -> Frame:
    return frame.assign(**{name: np.where(rows, values, frame[name])})


def _noise(frame: Frame) -> Any:
    return np.random.default_rng(len(frame)).random(len(frame))


# Each kind of broken export, and sizes of it. The year uses the first size.
FAULTS: dict[str, tuple[Callable[[Frame, float], Frame], tuple[float, ...]]] = {
    "a column times N": (lambda f, n: _changed(f, "price", f.price * n), (100, 2.2, 1.6, 1.3)),
    "the target times N": (lambda f, n: _changed(f, "sales", f.sales * n), (0.001, 0.45, 0.62, 0.8)),
    "newest day times N": (lambda f, n: _changed(f, "sales", f.sales * n, _newest(f)), (100, 10, 5, 2)),
    "newest day divided by N": (lambda f, n: _changed(f, "price", f.price / n, _newest(f)), (100, 10, 5, 2)),
    "Fahrenheit for Celsius": (lambda f, _: _changed(f, "temperature", f.temperature * 1.8 + 32), (1,)),
    "share N of a column emptied": (
        lambda f, n: _changed(f, "visitors", np.nan, _noise(f) < n),
        (1, 0.25, 0.1),
    ),
    "newest day emptied": (lambda f, _: _changed(f, "price", np.nan, _newest(f)), (1,)),
    "a column of zeros": (lambda f, _: _changed(f, "visitors", 0), (1,)),
    "-999 on the newest day": (lambda f, _: _changed(f, "price", -999, _newest(f)), (1,)),
    "share N cut off the end": (lambda f, n: f[: int(len(f) * (1 - n))], (0.4, 0.1, 0.02)),
    "share N of the rows lost": (lambda f, n: f[(_noise(f) >= n) | _newest(f)], (0.5, 0.2, 0.05)),
    "share N of the rows twice": (lambda f, n: pd.concat([f, f[_noise(f) < n]]), (1, 0.1, 0.01)),
    "a leak with noise N": (
        lambda f, n: _changed(f, "visitors", f.sales * (1 + n * (_noise(f) - 0.5))),
        (0.01, 0.1, 0.5),
    ),
    "a column gone": (lambda f, _: f.drop(columns="promo"), (1,)),
    "a new column": (lambda f, _: f.assign(revenue=f.sales * f.price), (1,)),
    "two columns swapped": (lambda f, _: f.rename(columns={"price": "sales", "sales": "price"}), (1,)),
    "categories renamed": (lambda f, _: _changed(f, "product", f["product"].str.upper()), (1,)),
}


def checked(frame: Frame, before: Profile | None, path: Path) -> Report:
    frame.to_csv(path, index=False)
    return check(str(path), before, CHECKS, {})


def read(frame: Frame, path: Path, checks: Checks) -> Data:
    frame.to_csv(path, index=False)
    return read_table(str(path), checks, {}, {})


def head(data: Data, rows: int) -> Data:
    """The first rows. Parsing each good night's export again would take most of the time."""
    columns = {name: column._replace(values=column.values[:rows]) for name, column in data.columns.items()}
    return data._replace(columns=columns, hashes=data.hashes[:rows])


def features(frame: Frame) -> Any:
    season = 2 * np.pi * frame.date.dt.day_of_year.to_numpy() / 365
    columns = [frame["product"].to_numpy() == name for name in PRODUCTS]
    columns += [frame.date.dt.day_of_week.to_numpy() == weekday for weekday in range(7)]
    columns += [np.sin(season), np.cos(season), frame.promo, frame.temperature.fillna(11) / 10]
    return np.column_stack([*columns, np.log(frame.visitors.fillna(1).clip(lower=1))]).astype(float)


class Model:
    """One model's state from night to night, decided as `isorun retrain` decides."""

    def __init__(self, random: np.random.Generator) -> None:
        self.random = random
        self.profile: Profile | None = None
        self.live: Any = None
        self.scores: list[tuple[float, float]] = []
        self.kept = 0

    def night(self, report: Report, table: Callable[[], tuple[Any, Any, Any]]) -> tuple[str, str]:
        """The decision, and its reason. `table` gives the inputs, the sales and the dates."""
        if report.failures:
            return "held", f"{report.failures[0].name}: {report.failures[0].message}"
        x, y, dates = table()
        is_holdout = dates > dates.max() - np.timedelta64(14, "D")
        # Resampling stands for the randomness of a network's training.
        rows = self.random.choice(np.flatnonzero(~is_holdout), np.count_nonzero(~is_holdout))
        sample = x[rows]
        weights = np.linalg.solve(sample.T @ sample + 0.1 * np.eye(x.shape[1]), sample.T @ np.log(y[rows]))
        if self.live is None:
            self.live, self.profile = weights, report.profile
            return "promoted", "the first model"
        errors = [np.abs(np.exp(x[is_holdout] @ each) - y[is_holdout]) for each in (weights, self.live)]
        ours, theirs, count = errors[0].mean(), errors[1].mean(), len(errors[0])
        blocks = [part.sum() / count for part in np.array_split(errors[1] - errors[0], min(20, count))]
        noise = Noise(blocks, self.scores[-30:])
        verdict = rules.judge(GATE, Score({"mae": ours}), Score({"mae": theirs}), 1, noise)
        if verdict.decision == "rejected":
            return "rejected", f"gate: {verdict.reason}"
        earlier = [theirs, *(score for score, _ in self.scores[-10:])]
        if problem := rules.too_good(GATE, ours, earlier, count, CHECKS.max_gain):
            return "held", f"score: {problem}"
        self.kept = self.kept + 1 if verdict.decision == "kept" else 0
        self.profile, self.scores = report.profile, [*self.scores, (ours, theirs)]
        self.live = weights if verdict.decision == "promoted" or self.kept > GATE.max_kept else self.live
        if self.kept > GATE.max_kept:
            self.kept = 0
            return "held", "max_kept: the live model was kept too often"
        return verdict.decision, verdict.reason


def arrays(frame: Frame) -> tuple[Any, Any, Any]:
    return features(frame), frame.sales.to_numpy(), frame.date.to_numpy()


def first_rows(whole: tuple[Any, Any, Any], count: int) -> tuple[Any, Any, Any]:
    return whole[0][:count], whole[1][:count], whole[2][:count]


def shops(models: int, nights: int, seed: int) -> Iterator[tuple[np.random.Generator, Frame]]:
    for number in range(models):
        random = np.random.default_rng([seed, number])
        yield random, shop(random, int(random.integers(120, 400)) + nights, (1, 3, 1, 6)[number % 4])


def year(models: int, nights: int, seed: int, path: Path) -> dict[str, Any]:
    """A broken export is right again the next night. After a false alarm, a person accepts the data."""
    decisions, faults, missed, alarms = Counter[str](), Counter[str](), [], []
    for random, frame in shops(models, nights, seed):
        model, whole = Model(random), arrays(frame)
        data = read(frame, path, CHECKS)
        ends = np.searchsorted(whole[2], np.unique(whole[2])[-nights - 1 :], "right")
        for night, end in enumerate(ends):
            if night and random.random() < FAULT_RATE:
                kind = list(FAULTS)[faults.total() % len(FAULTS)]
                faults[kind] += 1
                broken = FAULTS[kind][0](frame[:end], FAULTS[kind][1][0])
                decision, _ = copy(model).night(checked(broken, model.profile, path), partial(arrays, broken))
                missed += [f"{kind}: {decision}"] if decision in ("promoted", "kept") else []
                continue
            report = compare(head(data, end), model.profile, CHECKS)
            decision, reason = model.night(report, partial(first_rows, whole, end))
            decisions[decision] += bool(night)
            if decision in ("held", "rejected"):
                alarms.append(reason)
                model.profile = report.profile
    return {"decisions": decisions, "faults": faults, "missed": missed, "false_alarms": alarms}


def sizes(models: int, seed: int, path: Path) -> None:
    caught, tried = Counter[tuple[str, float]](), 0
    for _, frame in shops(models, 200, seed):
        for today in frame.date.unique()[-200::100]:
            before, tried = checked(frame[frame.date < today], None, path).profile, tried + 1
            for kind, (damage, amounts) in FAULTS.items():
                for amount in amounts:
                    caught[kind, amount] += bool(
                        checked(damage(frame[frame.date <= today], amount), before, path).failures
                    )
    print(f"Held by the data checks alone, of {tried} exports:")
    for kind, (_, amounts) in FAULTS.items():
        print(f"  {kind:30}" + "".join(f"  N={n:<5g} {caught[kind, n] / tried:4.0%}" for n in amounts))


def series(file: str, path: Path) -> None:
    """The first column is the date. Each later period is one night, and a held one is accepted."""
    frame = pd.read_csv(file, dtype=str, keep_default_na=False)
    times, checks = frame.iloc[:, 0], Checks(time=frame.columns[0])
    ends = np.flatnonzero(np.r_[times.to_numpy()[1:] != times.to_numpy()[:-1], True]) + 1
    data, first = read(frame, path, checks), min(120, len(ends) // 4)
    before, alarms = compare(head(data, ends[first]), None, checks).profile, 0
    for end in ends[first + 1 :]:
        before, failures, _ = compare(head(data, end), before, checks)
        alarms += bool(failures)
        for failure in failures:
            print(f"  {failure.message}")
    print(f"{Path(file).name}: {alarms} of {len(ends) - first - 1:,} nights held")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--models", type=int, default=20)
    parser.add_argument("--nights", type=int, default=365)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--sizes", action="store_true")
    parser.add_argument("--series", metavar="FILE")
    given = parser.parse_args()
    models, nights = (4, 60) if given.quick else (given.models, given.nights)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "export.csv")
        if given.series:
            return series(given.series, path)
        if given.sizes:
            return sizes(models, given.seed, path)
        found = year(models, nights, given.seed, path)
    good, alarms = found["decisions"].total(), found["false_alarms"]
    print(*(f"  {reason}" for reason in alarms), sep="\n")
    print(f"{good:,} good model-nights: {dict(found['decisions'])}")
    kinds = dict(Counter(reason.split(":")[0] for reason in alarms))
    print(f"False alarms: {len(alarms)} ({len(alarms) / good:.2%}): {kinds}")
    print(f"{found['faults'].total()} broken exports of {len(found['faults'])} kinds")
    print(f"Not stopped: {found['missed']}")
    return None


if __name__ == "__main__":
    main()
