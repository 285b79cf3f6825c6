"""Picks the plan for a run's mode."""

from __future__ import annotations

from isorun.plans.base import Plan, PlanContext
from isorun.plans.grid import GridPlan


def plan_for(run: PlanContext) -> Plan:
    if run.settings.mode == "search":
        from isorun.plans.search.plan import SearchPlan

        return SearchPlan(run)
    return GridPlan(run)
