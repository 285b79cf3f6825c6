"""Settles a job's score in this process, by the way that the child and the keeper take."""

import json
from dataclasses import replace

from isorun.core.protocol import Ending, Returned
from isorun.keeper import commit


def settled(job, value, reported, objectives):
    """The final account of a job that returned `value`, and its warnings by kind."""
    returned = Returned(**json.loads(json.dumps(vars(job._evidence(value)))))
    ending = Ending("", returned, reported=reported)
    commit.score(replace(job._spec, more_objectives=list(objectives)), ending, returned, None)
    return ending.returned, {each["kind"]: each["message"] for each in ending.warnings}
