"""The stage before training: holds a model whose data is broken or too old."""

from __future__ import annotations

import time

from isorun.errors import UsageError
from isorun.inputs import walk
from isorun.retraining import alarms
from isorun.retraining.changes import Inputs
from isorun.retraining.checks import run as checks
from isorun.retraining.checks.run import OPAQUE, Profile, Report
from isorun.retraining.checks.settings import Failure
from isorun.retraining.history import Decision, Entry
from isorun.retraining.publish import Publisher, explain

_MAX_NAMED = 3


def reference(publisher: Publisher) -> Profile | None:
    """The profile of the data that last passed, or that a person accepted."""
    return publisher.history.profile or publisher.baseline_manifest().get("profile")


def examine(inputs: Inputs, before: Profile | None) -> Report:
    config, data = inputs.config, inputs.settings.data
    if data is None:
        return Report(OPAQUE, [])
    try:
        return checks.check(
            data, before, config.checks, config.table_params, inputs.settings.worker == "image"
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
        return float(profile["newest"])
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
