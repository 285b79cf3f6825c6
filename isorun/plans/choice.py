"""Picks the plan for a run's mode."""

from __future__ import annotations

from isorun.plans.base import Desk, Plan
from isorun.plans.grid import GridPlan


def plan_for(desk: Desk) -> Plan:
    if desk.settings.mode == "search":
        from isorun.plans.search.plan import SearchPlan

        return SearchPlan(desk)
    return GridPlan(desk)
