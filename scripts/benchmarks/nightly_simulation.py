"""A seeded year of nightly retraining: what the checks and the gate catch, and their false alarms.

The exports are written as CSV and go through isorun's own reader, checks and decision. Only the child
processes are left out: see nightly_model.py.

    python scripts/benchmarks/nightly_simulation.py            20 models, 365 nights, a rolling holdout
    python scripts/benchmarks/nightly_simulation.py --fixed    the same with a fixed holdout
    python scripts/benchmarks/nightly_simulation.py --quick    4 models, 60 nights
    python scripts/benchmarks/nightly_simulation.py --sizes    what is missed as faults get smaller
    python scripts/benchmarks/nightly_simulation.py --every 30 each subtle fault on every 30th night
"""

from __future__ import annotations

import argparse
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from nightly_model import Export, Model, Night, mae
from pandas import DataFrame as Frame
from threadpoolctl import threadpool_limits

from isorun.retraining.checks.batches import DAY
from isorun.retraining.checks.reading import read_table
from isorun.retraining.checks.run import Profile, Report, check
from isorun.retraining.checks.settings import Checks
from isorun.retraining.gate.settings import Gate

ROLLING, FIXED = Gate(None, "mae", False, time="date", last="14d"), Gate("holdout.csv", "mae", False)
CHECKS = Checks(time="date", target="sales")
# On the true rows of the next four weeks, a model is clearly worse with this many times the error.
CLEARLY_WORSE = 1.2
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


def _shuffled(frame: Frame, rows: Any = True) -> Frame:
    sales = frame.sales.to_numpy().copy()
    chosen = np.flatnonzero(np.broadcast_to(rows, len(frame)))
    sales[chosen] = np.random.default_rng(len(frame)).permutation(sales[chosen])
    return frame.assign(sales=sales)


def _age(frame: Frame) -> Any:
    return (frame.date.max() - frame.date).dt.days


# These leave most columns looking as they did.
SUBTLE: dict[str, Callable[[Frame], Frame]] = {
    "labels shifted by a row": lambda f: f.assign(sales=f.sales.shift(-1).ffill()),
    "labels shuffled": _shuffled,
    "the last month's labels shuffled": lambda f: _shuffled(f, _age(f) < 30),
    "the newest day's labels zero": lambda f: _changed(f, "sales", 0, _newest(f)),
    "the newest week's labels zero": lambda f: _changed(f, "sales", 0, _age(f) < 7),
    "the newest week's labels in pounds": lambda f: _changed(f, "sales", f.sales * 2.2, _age(f) < 7),
    "two inputs swapped": lambda f: f.assign(price=f.temperature, temperature=f.price),
    "an input swapped with the labels": lambda f: f.assign(visitors=f.sales, sales=f.visitors),
    "a lost month": lambda f: f[~_age(f).between(40, 69)],
}
# Of the holdout alone: a fixed one's file, or the newest rows.
HOLDOUT: dict[str, Callable[[Frame], Frame]] = {
    "a holdout of three rows": lambda f: f[-3:],
    "a holdout with shuffled labels": _shuffled,
    "a holdout with labels in pounds": lambda f: f.assign(sales=f.sales * 2.2),
}
PARTITION = "a broken partition"
KINDS = [*SUBTLE, *HOLDOUT, PARTITION, *FAULTS]


def checked(frame: Frame, before: Profile | None, path: Path) -> Report:
    frame.to_csv(path, index=False)
    return check(str(path), before, CHECKS, {})


def exported(frame: Frame, path: Path) -> Export:
    frame.to_csv(path, index=False)
    data = read_table(str(path), CHECKS, {}, {})
    return Export(data, features(frame), frame.sales.to_numpy(), data.columns["date"].values)


def features(frame: Frame) -> Any:
    season = 2 * np.pi * frame.date.dt.day_of_year.to_numpy() / 365
    columns = [frame["product"].to_numpy() == name for name in PRODUCTS]
    columns += [frame.date.dt.day_of_week.to_numpy() == weekday for weekday in range(7)]
    columns += [
        np.sin(season),
        np.cos(season),
        frame.get("promo", season * 0),
        frame.temperature.fillna(11) / 10,
    ]
    return np.column_stack([*columns, np.log(frame.visitors.fillna(1).clip(lower=1))]).astype(float)


def shops(models: int, nights: int, seed: int) -> Iterator[tuple[np.random.Generator, Frame]]:
    for number in range(models):
        random = np.random.default_rng([seed, number])
        yield random, shop(random, int(random.integers(120, 400)) + nights, (1, 3, 1, 6)[number % 4])


def _broken_partition(frame: Frame, before: Profile | None, folder: Path) -> bool:
    """Whether the checks stop a folder of monthly Parquet files, of which the newest is cut short."""
    folder.mkdir()
    for month, rows in frame.groupby(frame.date.dt.strftime("%Y-%m")):
        rows.to_parquet(newest := folder / f"{month}.parquet", index=False)
    newest.write_bytes(newest.read_bytes()[:-200])
    try:
        return bool(check(str(folder), before, CHECKS, {}).failures)
    finally:
        shutil.rmtree(folder)


def _broken(kind: str, frame: Frame, holdout: Frame | None) -> tuple[Frame, Frame | None]:
    if kind in HOLDOUT and holdout is not None:
        return frame, HOLDOUT[kind](holdout)
    if kind in HOLDOUT:
        newest = _age(frame) < 14
        return pd.concat([frame[~newest], HOLDOUT[kind](frame[newest])]), None
    return SUBTLE[kind](frame) if kind in SUBTLE else FAULTS[kind][0](frame, FAULTS[kind][1][0]), holdout


class Shop:
    """One model, and the exports of its nights."""

    def __init__(self, random: np.random.Generator, frame: Frame, nights: int, path: Path, fixed: bool):
        days = np.unique(frame.date)[-nights - 29 : -28]
        is_held_out = fixed & (frame.date < days[0]) & (random.random(len(frame)) < 0.25)
        self._rows = frame[is_held_out] if fixed else None
        self._frame, self._path = frame[~is_held_out], path
        self._holdout = None if self._rows is None else exported(self._rows, path)
        self._whole = exported(self._frame, path)
        self.model = Model(random, FIXED if fixed else ROLLING, CHECKS, in_logs=True)
        # How many rows each night's export has.
        self.ends = np.searchsorted(self._frame.date, days, "right")

    def good_night(self, end: int) -> Night:
        # Parsing each good night's export again would take most of the time.
        return self.model.night(self._whole.take(slice(end)), self._holdout)

    def broken_night(self, model: Model, end: int, kind: str) -> tuple[list[str], list[str]]:
        """What to add to the faults that raised no alarm, and to those that did harm."""
        frame, path, whole, before = self._frame[:end], self._path, self._whole, model.live
        if kind == PARTITION:
            is_stopped = _broken_partition(frame, before and before.profile, path.with_name("parts"))
            return [] if is_stopped else [kind], []
        data, held_out = _broken(kind, frame, self._rows)
        scored_on = self._holdout if held_out is self._rows else exported(held_out, path)
        decision, alarm = model.night(exported(data, path), scored_on, accept=False)
        missed = [] if alarm else [f"{kind}: {decision}"]
        if not (before and model.live and decision == "promoted"):
            return missed, []
        today = whole.times[end - 1]
        future = whole.take((whole.times > today) & (whole.times <= today + 28 * DAY))
        ours, theirs = (mae(model.predict(each.published, future), future.y) for each in (model.live, before))
        is_worse = ours > CLEARLY_WORSE * theirs
        return missed, [f"{kind}: {ours / theirs:.2f} times the error"] if is_worse else []


def year(
    models: int, nights: int, seed: int, path: Path, fixed: bool = False, every: int = 0
) -> dict[str, Any]:
    """A broken export is right again the next night, but whatever it led to stands.

    With `every`, all subtle faults are tried on each so manyth night instead, on copies of the model.
    """
    decisions, faults, outcomes, alarms = Counter[str](), Counter[str](), [], []
    for random, frame in shops(models, nights + 28, seed):
        one = Shop(random, frame, nights, path, fixed)
        for night, end in enumerate(one.ends):
            if every and night % every == every - 1:
                faults.update(kinds := [*SUBTLE, *HOLDOUT])
                outcomes += [one.broken_night(one.model.copy(), end, kind) for kind in kinds]
            if night and not every and random.random() < FAULT_RATE:
                faults[kind := KINDS[faults.total() % len(KINDS)]] += 1
                outcomes.append(one.broken_night(one.model, end, kind))
                continue
            decision, alarm = one.good_night(end)
            decisions[decision] += bool(night)
            alarms += [alarm] if alarm else []
    return {
        "decisions": decisions,
        "faults": faults,
        "missed": [each for missed, _ in outcomes for each in missed],
        "harmful": [each for _, harmful in outcomes for each in harmful],
        "false_alarms": alarms,
    }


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


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--models", type=int, default=20)
    parser.add_argument("--nights", type=int, default=365)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--sizes", action="store_true")
    parser.add_argument("--fixed", action="store_true")
    parser.add_argument("--every", type=int, default=0)
    given = parser.parse_args()
    models, nights = (4, 60) if given.quick else (given.models, given.nights)
    # On fits this small, further threads only spin.
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        path = Path(scratch, "export.csv")
        if given.sizes:
            return sizes(models, given.seed, path)
        found = year(models, nights, given.seed, path, given.fixed, given.every)
    good, alarms = found["decisions"].total(), found["false_alarms"]
    print(*(f"  {reason}" for reason in alarms), sep="\n")
    print(f"{good:,} good model-nights: {dict(found['decisions'])}")
    kinds = dict(Counter(reason.split(":")[0] for reason in alarms))
    print(f"False alarms: {len(alarms)} ({len(alarms) / good:.2%}): {kinds}")
    print(f"{found['faults'].total()} broken exports of {len(found['faults'])} kinds")
    print(f"With no alarm: {dict(Counter(found['missed']))}")
    print(f"Promoted, and clearly worse: {found['harmful']}")
    return None


if __name__ == "__main__":
    main()
