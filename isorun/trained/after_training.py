"""What is done once a run has ended, while its template is still warm."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from isorun.errors import IsorunError
from isorun.inputs import sample

if TYPE_CHECKING:
    from isorun.launch.templates import Templates
    from isorun.results.result import RunResult
    from isorun.supervisor.interrupts import Interrupts


def keep_answers(result: RunResult, interrupts: Interrupts, templates: Templates) -> None:
    """Have the best model predict a few rows of the data, so that a later upgrade can be checked."""
    settings = result.settings
    data = sample.source_for(settings.data, result.fingerprints)
    if interrupts.count or settings.task != "train" or not (data and result.best):
        return
    from isorun.results.trial_refs import RunTrial
    from isorun.trained import find, own_code
    from isorun.trained.predict import answers

    with suppress(IsorunError):
        model = find.of_trial(RunTrial(result, result.best))
        if model.code and own_code.defines(find.sources_of(model), "predict"):
            work = answers.record_for_run(model, data, answers.options_of(settings))
            answers.carry_out(work, interrupts, templates)
