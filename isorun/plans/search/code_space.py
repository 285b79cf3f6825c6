"""The part of a search's space that the worker's code defines, as far as the trials have shown it.

The trials' suggestions form a tree for each configuration of the `-p` values: a node is a question,
and its branches are the answers given so far. That tells which answers would repeat a trial, and
when a finite space is used up.
"""

from __future__ import annotations

import math
import random
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from isorun.config.space import Dimension, Range, Space, dimension_of, identity
from isorun.core.records import FINAL, Params, Status, TrialRecord


@dataclass
class _Node:
    # The next question's name and distribution. None while no trial has asked one here.
    question: tuple[str, Any] | None = None
    # How many answers it has. Infinite too if trials asked different questions here.
    count: float = 0
    branches: dict[str, _Node] = field(default_factory=dict)
    # The trials whose suggestions end here so far.
    trials: dict[int, TrialRecord] = field(default_factory=dict)

    def has_untried(self) -> bool:
        """Whether answers are left below it, beyond one for each running trial that is on its way."""
        nodes, spare = [self], 0.0
        while nodes and spare < math.inf:
            node = nodes.pop()
            if node.question:
                on_their_way = sum(trial.status not in FINAL for trial in node.trials.values())
                spare += max(0, node.count - len(node.branches)) - on_their_way
                nodes += node.branches.values()
        return spare > 0


class CodeSpace:
    def __init__(self, space: Space, trials: list[TrialRecord]) -> None:
        self._space = space
        self._roots: dict[str, _Node] = defaultdict(_Node)
        self._places: dict[int, _Node] = {}
        for trial in trials:
            self.record(trial)

    def record(self, trial: TrialRecord) -> None:
        """Call when a trial is added, and after each of its suggestions."""
        if trial.number in self._places:
            del self._places[trial.number].trials[trial.number]
        node = self._root(trial.given)
        for name, distribution in trial.distributions.items():
            if node.question is None:
                node.question, node.count = (name, distribution), dimension_of(distribution).count
            elif node.question != (name, distribution):
                node.count = math.inf
            node = node.branches.setdefault(identity(trial.params[name]), _Node())
        node.trials[trial.number] = trial
        self._places[trial.number] = node

    def may_repeat(self, params: Params) -> bool:
        """Whether another trial with these `-p` values could differ from the earlier ones."""
        root = self._root(params)
        if root.question is None and not self._space.varied:
            # Trials that failed before their first question have shown nothing about the space.
            return all(trial.status is Status.FAILED for trial in root.trials.values())
        return root.has_untried()

    def avoid_repeat(self, trial: TrialRecord, dimension: Dimension, value: Any) -> Any:
        """`value`, unless all that follows from it has been tried. Then the nearest that leads on."""
        branches = self._places[trial.number].branches

        def leads_on(answer: Any) -> bool:
            branch = branches.get(identity(answer))
            return branch is None or branch.has_untried()

        if dimension.count == math.inf or leads_on(value):
            return value
        if isinstance(dimension, Range):
            at, reach = round((value - dimension.low) / dimension.step), len(branches)
            nearby = range(max(0, at - reach), min(int(dimension.count), at + reach + 1))
            positions = sorted(nearby, key=lambda position: abs(position - at))
        else:
            positions = list(range(len(dimension.values)))
            random.Random(trial.number).shuffle(positions)
        return next(filter(leads_on, map(dimension.nth, positions)), value)

    def _root(self, params: Params) -> _Node:
        declared = {name: value for name, value in params.items() if name in self._space.dimensions}
        return self._roots[identity(declared)]
