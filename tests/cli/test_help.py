"""`--help` groups every verb, and each verb's examples are commands that it accepts."""

import shlex

import pytest
import typer
from typer.testing import CliRunner

from isorun.cli.help import GROUPS, VERBS
from isorun.cli.main import app


def test_every_verb_is_in_a_group():
    assert set(VERBS) == set(typer.main.get_command(app).commands)
    text = CliRunner().invoke(app, ["--help"]).output
    for title, verbs in GROUPS.items():
        listed = text.partition(f"\n{title}:\n")[2].partition("\n\n")[0]
        assert [line.split()[0] for line in listed.splitlines()] == list(verbs)


@pytest.fixture(scope="module")
def commands():
    return typer.main.get_command(app).commands


@pytest.mark.parametrize("name", VERBS)
def test_a_verbs_help_shows_examples_that_parse(commands, name):
    for example in VERBS[name].examples:
        verb, *arguments = shlex.split(example.partition(" -- ")[0])
        context = commands[verb].make_context(verb, arguments)
        assert verb == name and f"  isorun {example}\n" in commands[verb].get_help(context) + "\n"
