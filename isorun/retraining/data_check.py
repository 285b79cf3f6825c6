"""The stage before training: holds a model whose data is broken or too old."""

from __future__ import annotations

import time

from isorun.errors import UsageError
from isorun.inputs import walk
from isorun.retraining import alarms, changes
from isorun.retraining.changes import Inputs
from isorun.retraining.checks import run as checks
from isorun.retraining.checks.run import OPAQUE, Profile, Report
from isorun.retraining.checks.settings import Checks, Failure
from isorun.retraining.history import Decision, Entry
from isorun.retraining.publish import Publisher, explain

_MAX_NAMED = 3


def reference(publisher: Publisher) -> Profile | None:
    """The profile of the data that last passed, or that a person accepted."""
    return publisher.history.profile or publisher.baseline_manifest().get("profile")


def examine(inputs: Inputs, before: Profile | None) -> Report:
    return _examine(inputs, inputs.settings.data, before, inputs.config.checks)


def examine_holdout(inputs: Inputs, publisher: Publisher) -> Report:
    """A holdout file is compared with the last one that passed, as the training data is."""
    gate, before = inputs.config.gate, publisher.history.holdout_profile
    if before and not changes.holdout_changed(inputs, publisher):
        return Report(before, [])
    try:
        return _examine(inputs, gate.holdout if gate else None, before, for_holdout(inputs.config.checks))
    except UsageError:
        return Report(OPAQUE, [])


def failures_of(data: Report, holdout: Report) -> list[Failure]:
    own = (each for each in holdout.failures if each not in data.failures)
    return [*data.failures, *(each._replace(message=f"in the holdout, {each.message}") for each in own)]


def for_holdout(settings: Checks) -> Checks:
    """A holdout is small, and may be replaced whole, so its size varies more."""
    return settings._replace(max_shrink=max(settings.max_shrink, 0.5))


def _examine(inputs: Inputs, path: str | None, before: Profile | None, settings: Checks) -> Report:
    if path is None:
        return Report(OPAQUE, [])
    try:
        return checks.check(
            path, before, settings, inputs.config.table_params, inputs.settings.worker == "image"
        )
    except UsageError:
        raise
    except Exception as error:
        # Only the worker knows whether it can read the data, so it still gets to try.
        return Report(before or OPAQUE, [], f"the data was not checked: {explain(error)}")


def data_time(inputs: Inputs, publisher: Publisher, profile: Profile | None) -> float | None:
    """The newest date in the data or, if it has none, when its content last changed."""
    data, known = inputs.settings.data, publisher.history
    if profile and profile.get("dated") and profile["newest"] is not None:
        return float(profile["newest"]) + inputs.config.checks.gap
    if not data:
        return None
    if (
        known.data_time
        and "data" in known.inputs
        and known.inputs["data"].digest == inputs.prints["data"].digest
    ):
        return known.data_time
    return max((facts.st_mtime for _, facts in walk.files(data)), default=0.0)


def too_old(inputs: Inputs, publisher: Publisher, since: float | None) -> list[Failure]:
    settings, known = inputs.config.checks, publisher.history
    if not (settings.max_age and settings.runs("freshness")) or since in (None, known.accepted_data_time):
        return []
    assert since is not None
    if (age := time.time() - since) <= settings.max_age:
        return []
    known.stale_data_time = since
    figures = f"{alarms.span(age)} old, against a max_age of {alarms.span(settings.max_age)}"
    return [Failure("freshness", settings.time, f"the newest data is {figures}")]


def hold(publisher: Publisher, failures: list[Failure], profile: Profile | None) -> Entry:
    """The inputs are not recorded as decided, so each start checks them again. `profile` is for `accept`."""
    publisher.history.failed_profile = profile
    more = f"; and {len(failures) - _MAX_NAMED} more" if len(failures) > _MAX_NAMED else ""
    reason = "the data failed a check: " + "; ".join(each.message for each in failures[:_MAX_NAMED]) + more
    return publisher.record(Entry(Decision.HELD, reason, checks=[each._asdict() for each in failures]))
