"""An error names options as its caller writes them, and quotes the user's own text unchanged."""

import pytest

import isorun
from isorun.config.options import OPTIONS
from isorun.core import spelling


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: isorun.run("tabular", max_memory="x --seed y"), "max_memory cannot be 'x --seed y'"),
        (lambda: isorun.load("no --name here"), "no run named no --name here in"),
        (lambda: isorun.load("nothing"), "See isorun.list_runs(), or give store."),
        (lambda: isorun.search("tabular", space={"a": "0..1"}, sampler="grid"), 'sampler="grid" cannot list'),
        (lambda: isorun.search(command=["echo"]), 'as in space={"units": [32, 64]}'),
        (lambda: isorun.run(command=["echo", "{a}"]), "To define it add it to params"),
        (lambda: isorun.run(command=["echo", "{data}"]), "which needs data."),
        (lambda: isorun.run(command=["echo"], folds=2), "With folds the command"),
        (lambda: isorun.run("tabular", grid={"a": "0..1"}), "Use isorun.search, or list values: [a, b, c]."),
        (lambda: isorun.run(), "or command=[...]."),
    ],
)
def test_in_python(project, monkeypatch, call, words):
    monkeypatch.chdir(project.path)
    with pytest.raises(isorun.UsageError) as raised:
        call()
    assert words in str(raised.value)
    assert spelling.option("--folds") == "--folds"


def test_every_option_has_its_keyword():
    for name, option in OPTIONS.items():
        assert spelling.keyword(option.flag) == name + ("" if option.metavar else "=True")
