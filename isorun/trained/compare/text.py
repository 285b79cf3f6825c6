"""A comparison in words."""

from __future__ import annotations

from typing import Any

from isorun.core.text import format_number, plain
from isorun.display.table import aligned


def verdict(pair: dict[str, Any], maximize: bool | None) -> str:
    if pair["low"] is None:
        return "one score each cannot tell; train both with --folds"
    if not pair["real"]:
        return "no difference on any fold" if pair["low"] == pair["high"] else "the difference may be noise"
    higher, lower = (pair["a"], pair["b"]) if pair["difference"] > 0 else (pair["b"], pair["a"])
    if maximize is None:
        return f"{higher} is higher; the difference is real"
    return f"{higher if maximize else lower} is better; the difference is real"


def summary(document: dict[str, Any]) -> str:
    direction = {True: " (higher is better)", False: " (lower is better)", None: ""}[document["maximize"]]
    scores = [["", "trial", "folds", document["metric"] + direction]]
    for each in document["scores"]:
        scores.append(
            [each["name"], f"{each['run']}:{each['trial']}", str(each["folds"]), format_number(each["score"])]
        )
    pairs = [["a - b", "difference", "95% interval", "verdict"]]
    remarks = []
    for pair in document["pairs"]:
        interval = "" if pair["low"] is None else f"{_signed(pair['low'])} to {_signed(pair['high'])}"
        pairs.append([f"{pair['a']} - {pair['b']}", _signed(pair["difference"]), interval, pair["verdict"]])
        if not pair["paired"]:
            remarks.append(
                f"{pair['a']} and {pair['b']} cannot be paired, as {pair['why_not_paired']}, so their "
                "interval is wider. Train both with the same --data, --folds and --seed."
            )
    if changed := [
        f"{each['name']} has {each['version']}" for each in document["scores"] if each.get("version")
    ]:
        remarks.append(
            f"The code or the data changed between a run's jobs: {', '.join(changed)}. See `isorun diff`."
        )
    if picked := [each["name"] for each in document["scores"] if each["picked"]]:
        remarks.append(
            f"A run's best trial was picked on these folds, which flatters it: {', '.join(picked)}."
        )
    sections = [aligned(scores), aligned(pairs), remarks]
    return plain("\n\n".join("\n".join(section) for section in sections if section))


def _signed(value: float) -> str:
    return "+" * (value > 0) + format_number(value)
