"""A call sees what its caller had set, and what it changes comes back."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import wait_for
from programs import python

import isorun

_CONFIG = """
import functools, random, threading

print("imported")
with open("log", "w") as LOG:
    LOG.write("imported\\n")
random.seed(0)
RATE, SEEN, LOCK, CONNECTION, _NOTHING, _CACHE = 0.1, [], threading.Lock(), None, object(), None

class Defaults:
    size = 1

    def scaled(self):
        return self.size * RATE

class Tracker:
    def __init__(self):
        self.lock, self.count = threading.Lock(), 0

TRACKER = Tracker()

def locked(function):
    lock = threading.Lock()

    @functools.wraps(function)
    def wrapper():
        with lock:
            return function()
    return wrapper

@locked
def rate():
    return RATE

def step(value=_NOTHING):
    global RATE, _CACHE
    with LOCK, TRACKER.lock:
        _CACHE = _CACHE or (n for n in [5])
        RATE *= 2
        TRACKER.count += 1
        SEEN.append((value is _NOTHING, next(_CACHE), random.random()))
"""


def test_the_variables_of_the_users_modules_go_in_and_come_back(project):
    project.write("config.py", _CONFIG)
    done = python(
        project,
        """
        import random, sqlite3
        import config

        Path("log").write_text("the caller's")
        config.RATE, config.Defaults.size, config.TRACKER.count = 0.5, 4, 10
        assert isorun.call(config.rate) == 0.5 and isorun.call(config.Defaults().scaled) == 2
        for _ in range(2):
            isorun.call(config.step)
        random.seed(0)
        assert config.SEEN == [(True, 5, random.random()) for _ in range(2)]
        assert (config.RATE, config.TRACKER.count) == (2, 12)

        def inside():
            from config import RATE
            return RATE, sys.argv[1:]

        with isorun.Executor(1) as pool:
            assert pool.submit(inside).result() == (2, ["--fast"])
            pool.submit(config.step).result()
            assert len(set(pool.map(lambda _: config.random.random(), "ab"))) == 2
        assert config.RATE == 2

        config.CONNECTION = sqlite3.connect(":memory:")
        assert "CONNECTION (a Connection)" in str(refusal(isorun.call, lambda: config.CONNECTION.cursor()))
        isorun.call(os.environ.update, COLOUR="green")
        assert os.environ["COLOUR"] == "green"
        """,
        "--fast",
    )
    assert done.stdout == "imported\n" and (project.path / "log").read_text() == "the caller's"


def test_a_module_that_a_call_is_the_first_to_import_keeps_its_changes(project):
    project.write("notes.py", "import threading\nSEEN, LOCK = [], threading.Lock()")
    python(
        project,
        """
        def note(*items):
            import notes
            notes.SEEN += items
            return len(notes.SEEN)

        assert isorun.call(note) == 0 and "notes" not in sys.modules
        assert [isorun.call(note, item) for item in "ab"] == [1, 2] and note() == 2
        """,
    )


@pytest.mark.slow
def test_a_library_that_the_caller_imports_later_is_as_the_calls_left_it(project):
    python(
        project,
        """
        def draw(first=False):
            import numpy
            if first:
                numpy.random.seed(3), numpy.set_printoptions(precision=2), numpy.seterr(over="raise")
            numpy.seterr(under="warn" if first else "print")
            return numpy.random.rand(), numpy.get_printoptions()["precision"], numpy.geterr()["over"]

        found = [isorun.call(draw, True), isorun.call(draw)]
        assert "numpy" not in sys.modules
        import numpy
        assert numpy.geterr()["under"] == "print"
        assert [*found, draw()] == [draw(True), draw(), draw()]
        """,
    )


def test_a_module_may_hold_the_loop_at_its_top_level(project):
    project.write(
        "work.py", "import isorun\nclass A: pass\nmade = []\nfor n in isorun.isolate('ab'): made.append(A())"
    )
    python(project, "import work\nassert [type(each) for each in work.made] == [work.A] * 2")


def test_a_decorated_function_or_method_has_a_process_for_each_call():

    pids = []

    @isorun.isolate(timeout="1m")
    def factorial(n):
        """Multiplies."""
        pids.append(os.getpid())
        return n * factorial(n - 1) if n else 1

    class Counter:
        count = 0

        @isorun.isolate
        def add(self, amounts):
            self.count += amounts.pop()
            return self

    assert (factorial(2), factorial(0), factorial.__doc__) == (2, 1, "Multiplies.")
    assert len(pids) == 4 and len({*pids, os.getpid()}) == 3
    counter, amounts = Counter(), [1, 2]
    assert counter.add(amounts) is counter and (counter.count, amounts) == (2, [1])


def test_calls_from_threads_may_add_to_a_list_but_not_overwrite_each_other(tmp_path):
    def both(change):
        def work(number):
            (folder / str(number)).touch()
            wait_for(lambda: len(list(folder.iterdir())) == 2)
            change(number)

        (folder := tmp_path / str(len(state["list"]))).mkdir()
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda number: isorun.call(work, number), range(2)))

    state = {"list": [], "total": 0}
    both(lambda number: (state["list"].append(number), state.update({number: 1})))
    assert sorted(state["list"]) == [0, 1] and state[0] == state[1] == 1
    with pytest.raises(isorun.CallError, match=r"state .a call in another thread changed it too"):
        both(lambda _: state.update(total=state["total"] + 1))
