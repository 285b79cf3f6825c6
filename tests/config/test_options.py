"""Each option's traits are what the verbs and the resume guard really do."""

from dataclasses import replace

import pytest
import typer

from isorun.cli.main import app
from isorun.config.options import INPUTS, OPTIONS, OnResume
from isorun.core.settings import Settings
from isorun.errors import ChangedInputsError
from isorun.runs.resume import check_settings


def test_every_option_is_a_setting_and_a_flag_of_its_verbs():
    verbs = typer.main.get_command(app).commands
    for option in OPTIONS.values():
        assert hasattr(Settings(), option.name)
        for verb in option.traits.verbs:
            assert [option.flag] in [parameter.opts for parameter in verbs[verb].params]
    assert {"data", "watch", "link"} <= set(INPUTS)


@pytest.mark.parametrize(
    ("name", "on_resume"),
    [
        ("folds", OnResume.REFUSED),
        ("seed", OnResume.REFUSED),
        ("threads", OnResume.NEEDS_ALLOW_CHANGES),
        ("metric_regex", OnResume.NEEDS_ALLOW_CHANGES),
        ("timeout", OnResume.ALLOWED),
    ],
)
def test_the_resume_guard_follows_the_trait(name, on_resume):
    def is_refused(allow_changes):
        try:
            check_settings("r", Settings(), replace(Settings(), **{name: 7}), allow_changes)
        except ChangedInputsError:
            return True
        return False

    assert OPTIONS[name].traits.on_resume is on_resume
    assert is_refused(False) == (on_resume is not OnResume.ALLOWED)
    assert is_refused(True) == (on_resume is OnResume.REFUSED)
