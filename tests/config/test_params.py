import json
import math
from contextlib import suppress
from functools import reduce
from http import HTTPMethod, HTTPStatus
from itertools import product

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from isorun.config import params, request
from isorun.config.space import Space, identity
from isorun.core.settings import Settings
from isorun.errors import UsageError

TEXT = st.text(st.characters(), max_size=8) | st.text(' ,[]{}"\\.:01e-+logintrue', max_size=10)
FLOATS = st.floats(allow_nan=False, allow_infinity=False)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**30), 10**30) | FLOATS | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=5,
)


def space(**table):
    return Space(params.from_varied(table, "space"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("32", [32]),
        ("1e-3, 0.5", [0.001, 0.5]),
        ("true,null,adam", [True, None, "adam"]),
        ("1,1,1.0,true", [1, 1.0, True]),
        ("[64,32],[8]", [[64, 32], [8]]),
        ('"a,b"', ["a,b"]),
        ("007", ["007"]),
        ("../data", ["../data"]),
        ("nan", ["nan"]),
        ("", [""]),
        ("-1..0.5", {"type": "float", "low": -1.0, "high": 0.5, "log": False}),
        ("int:log:16..512", {"type": "int", "low": 16, "high": 512, "log": True}),
    ],
)
def test_what_follows_the_equals_sign(text, expected):
    assert identity(params.parse_values(text)) == identity(expected)


@given(VALUES)
@example("0..1")
@example("log:1")
@example(" padded ")
@example("\x1b[2J")
def test_any_value_can_be_spelled_for_the_command_line(value):
    text = params.spelled(value)
    assert text.isprintable()
    assert identity(params.parse_values(text)) == identity([value])


@given(st.lists(VALUES, min_size=1, max_size=4, unique_by=identity))
def test_json_values_between_commas_come_back(values):
    assert identity(params.parse_values(",".join(map(json.dumps, values)))) == identity(values)


@given(TEXT, TEXT)
def test_any_text_is_read_or_refused(first, second):
    with suppress(UsageError):
        found = params.from_flags([f"x={first}{second}"])["x"]
        assert found and json.loads(json.dumps(found, allow_nan=False)) == found


@given(
    st.sampled_from(["", "log:", "int:", "int:log:"]), *[st.integers(-9, 999) | FLOATS] * 2, st.floats(0, 1)
)
def test_a_range_that_is_accepted_holds_all_it_draws(kind, low, high, fraction):
    with suppress(UsageError):
        dimension = space(x=f"{kind}{low!r}..{high!r}").dimensions["x"]
        value = dimension.at(fraction)
        assert dimension.holds(value) and low <= value <= high
        assert isinstance(value, int) == ("int" in kind)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("1..1", "lower to a higher"),
        ("0..1e999", "lower to a higher"),
        ("int:0..1e300", "lower to a higher"),
        ("log:0..1", "above 0"),
        ("int:0.5..3", "whole numbers"),
        ("log:1e-4-1e-1", "write a range"),
        ("a,,b", "empty"),
        ("[" * 60_000, "nested"),
        ("x" * 70_000, "longer than"),
        ([reduce(lambda inner, _: [inner], range(5000), 0)], "nested"),
        ([reduce(lambda inner, _: [inner] * 10, range(15), 0)], "larger than"),
        (range(10**18), "more than"),
        ([10**40], "31 digits"),
        ([math.nan], "NaN"),
        ([], "no values"),
        ({"low": 1}, "its table takes"),
        ({"low": "a", "high": 2}, "must be numbers"),
        ({"low": 1, "high": 10**30}, "lower to a higher"),
        ({"low": 1, "high": 9, "step": 0}, "a step"),
        ({"values": [1, 2], "when": "sgd"}, "when names"),
        ({"values": [1, 2], "when": {"optimiser": "sgd"}}, "Did you mean optimizer"),
        ({"values": [1, 2], "when": {"optimizer": "SGD"}}, "never is"),
        ({"values": [1, 2], "when": {"lr": 0.5}}, "continuous"),
        ({"values": [1, 2], "when": {"x": 1}}, "circle"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_bad_parameter_is_refused_with_its_cause(value, cause):
    with pytest.raises(UsageError, match=cause):
        space(optimizer=["sgd", "adam"], lr="0..1", x=value)


def switches(count):
    gates = {f"on{n}": [0, 1] for n in range(count)}
    return gates | {f"x{n}": {"values": [1, 2], "when": {f"on{n}": 1}} for n in range(count)}


def chain(length):
    return {"p0": [0, 1]} | {f"p{n + 1}": {"values": [0, 1], "when": {f"p{n}": 1}} for n in range(length)}


@pytest.mark.parametrize(
    ("mode", "table", "cause"),
    [
        ("run", {"grid": {f"p{n}": range(100) for n in range(100)}}, "too many jobs"),
        ("run", {"grid": switches(200)}, "too many jobs"),
        ("run", {"grid": {"x": "0..1"}}, "is a range"),
        ("search", {"space": {f"p{n}": "0..1" for n in range(501)}}, "the limit is 500"),
        ("search", {"space": chain(300)}, "20 deep"),
        ("search", {"space": {"x": "int:1..1e15"}, "sampler": "grid", "trials": 5}, "more than 100,000"),
        ("search", {"space": {"x": "0..1"}, "sampler": "grid"}, "cannot list"),
        ("search", {"space": {"x": "0..1"}, "trials": 100_000, "folds": 2}, "too many jobs"),
        ("search", {"space": {"x": "0..1"}, "pruner": "folds"}, "Add --folds"),
        ("search", {"params": {"x": 1}}, "nothing to search"),
    ],
)
def test_an_absurd_order_is_refused(mode, table, cause):
    with pytest.raises(UsageError, match=cause):
        settings = Settings(**request.gather(mode, {"worker": "tabular", **table}).given)
        request.check_worker(settings)
        request.check(settings, Space(settings.params))


@st.composite
def conditional_tables(draw):
    table = {}
    for name in "abcd":
        parents = draw(st.lists(st.sampled_from(list(table)), max_size=2)) if table else []
        when = {parent: draw(st.sampled_from([[0], [1], [0, 1]])) for parent in parents}
        table[name] = {"values": draw(st.sampled_from(["0,1", "int:0..2"]))} | (
            {"when": when} if when else {}
        )
    return dict(draw(st.permutations(list(table.items()))))


@given(conditional_tables())
def test_a_conditional_space_lists_and_counts_exactly_what_it_holds(table):
    built = space(**table)
    rows = (zip("abcd", row, strict=True) for row in product([None, 0, 1, 2], repeat=4))
    candidates = ({name: value for name, value in row if value is not None} for row in rows)
    held = sorted(map(identity, filter(built.holds, candidates)))
    assert sorted(map(identity, built.points())) == held
    assert (built.size(1000), built.size(3)) == (len(held), min(3, len(held)))
    assert built.widens(built)


def test_steps_give_round_numbers():
    points = space(x={"low": 0, "high": 0.35, "step": 0.1}).points()
    assert [point["x"] for point in points] == [0.0, 0.1, 0.2, 0.3]


@pytest.mark.parametrize(
    ("change", "wider"),
    [
        ({"model": "cnn,mlp,rnn"}, True),
        ({"lr": "log:1e-5..1"}, True),
        ({"units": "int:1..64"}, True),
        ({"epochs": "5,50"}, True),
        ({"dropout": "0..0.5"}, True),
        ({"model": "mlp,cnn,rnn", "cell": {"values": "gru", "when": {"model": "rnn"}}}, True),
        ({"model": "mlp,rnn"}, False),
        ({"lr": "log:1e-3..1"}, False),
        ({"units": {"low": 8, "high": 64, "step": 16}}, False),
        ({"epochs": 50}, False),
        ({"dropout": 0.5}, False),
        ({"epochs": {"values": 5, "when": {"model": "mlp"}}}, False),
    ],
)
def test_what_counts_as_a_wider_space(change, wider):
    old = {"model": "mlp,cnn", "lr": "log:1e-4..1e-1", "units": "8,16", "epochs": 5}
    assert space(**old | change).widens(space(**old)) is wider


def test_a_commands_words_may_be_paths(tmp_path):
    given = request.gather("run", {"command": ["python", tmp_path / "s.py"]}).given
    assert given["command"] == ["python", f"{tmp_path}/s.py"]


def test_an_enums_member_becomes_the_value_that_is_stored():
    assert repr(params.jsonable([HTTPStatus.OK, HTTPMethod.GET])) == "[200, 'GET']"
