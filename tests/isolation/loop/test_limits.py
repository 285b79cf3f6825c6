"""What an isolated loop refuses, and what happens when a pass fails."""

import os
import sqlite3
import threading
import time
import traceback

import numpy as np
import pytest
from programs import python

import isorun


def test_uses_that_cannot_work_are_refused_before_anything_runs():
    ran = []

    def comprehension():
        return [ran.append(n) for n in isorun.isolate([1])]

    def wrapped():
        for n in enumerate(isorun.isolate([1])):
            ran.append(n)

    def yields():
        for n in isorun.isolate([1]):
            yield ran.append(n)

    def returns():
        for n in isorun.isolate([1]):
            return ran.append(n)
        return None

    def in_a_class():
        class Holder:
            for n in isorun.isolate([1]):
                ran.append(n)

    for use, words in [
        (comprehension, "not in a comprehension"),
        (wrapped, "outermost"),
        (lambda: list(isorun.isolate([1])), "outermost"),
        (lambda: list(yields()), "yields"),
        (returns, "leave the loop with break"),
        (in_a_class, "body of a class"),
        (
            lambda: exec("for n in isorun.isolate([1]): ran.append(n)", {"isorun": isorun, "ran": ran}),
            "source",
        ),
        (lambda: isorun.isolate([1], jobs=2), "one at a time"),
    ]:
        with pytest.raises(isorun.UsageError, match=words):
            use()
    assert not ran


def test_an_edit_of_the_running_loop_is_refused_and_another_edit_is_not(project):
    loop = "import isorun\ndef run():\n for n in isorun.isolate([1]):\n  total = n + 1\n return total\n"
    project.write("edited.py", loop)
    project.write("extended.py", loop)
    project.write("shortened.py", loop.replace(" return", "  total += 1\n return"))
    python(
        project,
        """
        import edited, extended, shortened

        Path("shortened.py").write_text(Path("edited.py").read_text())
        assert "has changed since" in str(refusal(shortened.run))
        Path("extended.py").write_text(Path("extended.py").read_text() + "more = 1")
        Path("edited.py").write_text(Path("edited.py").read_text().replace("+ 1", "+ 2"))
        assert "has changed since" in str(refusal(edited.run)) and extended.run() == 2
        """,
    )


def test_all_that_cannot_go_in_is_named_at_once_and_leftovers_are_not():
    database, lock, stale = sqlite3.connect(":memory:"), threading.Lock(), threading.Lock()

    def helper():
        return lock

    with pytest.raises(isorun.UsageError) as refusal:
        for _ in isorun.isolate([1]):
            stale = database, helper()
    assert "database (a Connection)" in str(refusal.value) and "lock (a lock)" in str(refusal.value)
    assert "stale" not in str(refusal.value) and "Create each inside the loop" in str(refusal.value)
    for n in isorun.isolate([1]):
        stale = [n]
        stale.append(2)
    assert stale == [1, 2]


def test_what_cannot_come_back_fails_only_when_it_is_used():
    results = []
    for n in isorun.isolate(range(2)):
        database = sqlite3.connect(":memory:")
        results.append({"database": database, "score": n})
    assert [each["score"] for each in results] == [0, 1] and results[1]["database"] is database
    for use in (lambda: database.cursor(), lambda: len(database), lambda: np.asarray(database)):
        with pytest.raises(isorun.UsageError, match="Connection was made in a child process"):
            use()


def test_a_pass_that_dies_or_raises_leaves_the_earlier_changes():
    pids = []
    with pytest.raises(isorun.CallError, match=r"pass 2 failed \(timeout\)"):
        for n in isorun.isolate(range(4), timeout=2):
            pids.append(os.getpid())
            time.sleep(60 * (n == 2))
    assert len({*pids, os.getpid()}) == 3 and n == 1
    with pytest.raises(ZeroDivisionError) as caught:
        for n in isorun.isolate([0]):
            pids.append(1 / n)
    assert "pids.append(1 / n)" in "".join(traceback.format_exception(caught.value))


def test_a_large_array_that_is_only_read_is_written_once_and_never_sent_back(tmp_path, capfd):
    data, seen = np.ones(1 << 20), set()
    for _ in isorun.isolate(range(3), name="loop", store=tmp_path):
        with open("/proc/self/maps") as maps:
            seen |= {(*line.split()[-2:], data.sum()) for line in maps if "/array-" in line}
        print("from Python")
        os.system("echo from a command")
    assert len(seen) == 1
    assert max(path.stat().st_size for path in tmp_path.rglob("value.pickle")) < 100_000
    assert sorted(capfd.readouterr().out.splitlines()) == ["from Python"] * 3 + ["from a command"] * 3
    assert (
        isorun.load("loop", store=tmp_path).trials[2].jobs[0].log().read_text()
        == "from Python\nfrom a command\n"
    )
