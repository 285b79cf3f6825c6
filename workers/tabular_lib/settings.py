"""The worker's parameters, checked before any data is read."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .reader import ReadOptions, TableError
from .shared import Parameters

TASKS = ("classification", "regression")
MODELS = ("net", "trees")

PARAMETERS = (
    *("target", "id", "group", "time", "drop", "numeric", "categorical", "datetime", "fair", "unchecked"),
    *("task", "log_target", "keep_case", "model", "lr", "learning_rate"),
    *("header", "encoding", "sheet", "decimal", "dates", "missing", "not_missing"),
    *("members", "width", "units", "depth", "activation", "dropout", "bins", "l1", "l2"),
    *("batch_size", "epochs", "patience"),
    *("leaves", "min_leaf", "column_share", "row_share", "leaf_l2", "random_splits", "rounds"),
)

MANY_FOR_TREES = 100_000  # Rows.

_LARGE = (20_000, 200_000)  # Rows.


@dataclass(frozen=True)
class Settings:
    """What to read, and the part that each column plays."""

    target: str | None = None
    id: str | None = None
    group: str | None = None
    time: str | None = None
    drop: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    datetime: tuple[str, ...] = ()
    fair: tuple[str, ...] = ()
    unchecked: tuple[str, ...] = ()
    task: str | None = None
    log_target: bool = False
    keep_case: bool = False
    options: ReadOptions = ReadOptions()  # noqa: RUF009 (frozen)

    @classmethod
    def read(cls, params: Mapping[str, Any]) -> Settings:
        given = Parameters(params, TableError)
        if given.name("time") and given.name("group"):
            raise TableError("Folds follow either -p time or -p group, and cannot follow both. Remove one.")
        return cls(
            target=given.name("target"),
            id=given.name("id"),
            group=given.name("group"),
            time=given.name("time"),
            drop=given.names("drop"),
            numeric=given.names("numeric"),
            categorical=given.names("categorical"),
            datetime=given.names("datetime"),
            fair=given.names("fair"),
            unchecked=given.names("unchecked"),
            task=given.unless_auto("task", TASKS),
            log_target=given.flag("log_target", False),
            keep_case=given.flag("keep_case", False),
            options=ReadOptions.of(params),
        )


@dataclass(frozen=True)
class Network:
    """The shape of each member, and how they are trained."""

    members: int
    width: int
    depth: int
    activation: str
    dropout: float
    bins: int
    l1: float
    l2: float
    lr: float
    batch_size: int
    epochs: int
    patience: int
    """0 trains for all of `epochs`."""
    plateau: int
    """The epochs without progress after which the learning rate is halved."""

    @classmethod
    def read(cls, params: Mapping[str, Any], rows: int = 1000) -> Network:
        """The defaults follow the table's `rows`: a larger one gets wider, but fewer, members."""
        given, size = Parameters(params, TableError), bisect(_LARGE, rows)
        patience = (10, 8, 4)[size]
        return cls(
            members=given.whole("members", (8, 4, 2)[size], 1, 64),
            width=given.whole(given.spelling("width", "units"), (48, 128, 192)[size], 1, 65_536),
            depth=given.whole("depth", 2, 0, 100),
            activation=given.choice("activation", ("relu", "gelu")),
            dropout=given.fraction("dropout", 0.0),
            bins=given.whole("bins", 32, 0, 1024),
            l1=given.positive("l1", 3, or_zero=True),
            l2=given.positive("l2", 10, or_zero=True),
            lr=given.positive(given.spelling("lr", "learning_rate"), (0.01, 0.005, 0.003)[size]),
            batch_size=given.whole("batch_size", min(max(64, rows // 20), (256, 512, 1024)[size]), 1, 10**9),
            epochs=given.whole("epochs", (150, 100, 30)[size], 1, 1_000_000),
            patience=given.whole("patience", 0 if given.given("epochs") else patience, 0, 1_000_000),
            plateau=(3, 2, 1)[size],
        )


@dataclass(frozen=True)
class Trees:
    lr: float
    leaves: int
    min_leaf: int
    column_share: float
    row_share: float
    leaf_l2: float
    random_splits: bool
    rounds: int
    """0 leaves it to early stopping."""

    @classmethod
    def read(cls, params: Mapping[str, Any], rows: int = 1000) -> Trees:
        """Sampling rows and columns guards a small table. On a large one it only slows learning down."""
        given, large = Parameters(params, TableError), rows >= MANY_FOR_TREES
        usual = {"column_share": 0.6, "row_share": 0.8}
        shares = {key: given.positive(key, 1 if large else share) for key, share in usual.items()}
        for key, share in shares.items():
            if share > 1:
                raise given.wrong(key, "above 0 and at most 1")
        return cls(
            lr=given.positive(given.spelling("lr", "learning_rate"), 0.06 if large else 0.04),
            leaves=given.whole("leaves", 63 if large else 31, 2, 131_072),
            min_leaf=given.whole("min_leaf", 15, 1, 10**9),
            leaf_l2=given.positive("leaf_l2", 1, or_zero=True),
            random_splits=given.flag("random_splits", False),
            rounds=given.whole("rounds", 100, 1, 1_000_000) if given.given("rounds") else 0,
            **shares,
        )


def model_of(params: Mapping[str, Any]) -> str:
    return Parameters(params, TableError).choice("model", MODELS)
