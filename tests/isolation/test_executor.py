"""`isorun.Executor` keeps the contract of `concurrent.futures`, with real child processes."""

import concurrent.futures
import os
import random
import signal
import sqlite3
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from harness import wait_for
from programs import python

import isorun


def test_each_call_has_its_own_process_and_random_numbers():
    with isorun.Executor(max_workers=2) as pool:
        assert list(pool.map(pow, [2, 3], [5, 2])) == [32, 9]
        futures = [pool.submit(lambda: (os.getpid(), random.random())) for _ in range(4)]
        pids, draws = zip(
            *(future.result() for future in concurrent.futures.as_completed(futures)), strict=True
        )
    assert len({*pids, os.getpid()}) == 5 and len(set(draws)) == 4
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(int)


def test_random_functions_that_were_imported_by_name_follow_the_childs_seed():
    from random import randint
    from random import random as uniform

    from numpy.random import rand

    def draws(function):
        with isorun.Executor(max_workers=1, seed=5) as pool:
            return list(pool.map(function, range(2)))

    by_name = draws(lambda _: (uniform(), randint(0, 10**9), rand()))
    assert by_name == draws(lambda _: (random.random(), random.randint(0, 10**9), np.random.rand()))
    assert len({*by_name[0], *by_name[1]}) == 6


def test_an_initializer_runs_before_each_call():
    seen = []
    with isorun.Executor(2, initializer=lambda word: seen.append(word), initargs=("once",)) as pool:
        assert list(pool.map(lambda _: seen, range(3))) == [["once"]] * 3


def test_a_failure_fails_one_future_and_names_its_cause():
    class Mine(Exception):
        pass

    def raises():
        raise Mine("no")

    with isorun.Executor(max_workers=2, timeout=2, max_memory="200M") as pool:
        hung = pool.submit(time.sleep, 60)
        crashed = pool.submit(lambda: os.kill(os.getpid(), signal.SIGSEGV))
        grown = pool.submit(lambda: (b"x" * (400 << 20), time.sleep(60)))
        raised, fine = pool.submit(raises), pool.submit(abs, -1)
    assert [future.exception().outcome for future in (hung, crashed, grown)] == [
        "timeout",
        "crash",
        "host_oom",
    ]
    assert "over max_memory" in str(grown.exception())
    assert type(raised.exception()) is Mine and 'raise Mine("no")' in str(raised.exception().__cause__)
    assert fine.result() == 1


def test_calls_that_have_not_started_can_be_cancelled(tmp_path):
    pool = isorun.Executor(max_workers=1)
    first = pool.submit(wait_for, (tmp_path / "go").exists)
    second, third = (pool.submit((tmp_path / name).touch) for name in "ab")
    wait_for(first.running)
    assert not first.cancel() and second.cancel()
    pool.shutdown(wait=False, cancel_futures=True)
    (tmp_path / "go").touch()
    assert not concurrent.futures.wait([first, second, third], timeout=60).not_done
    pool.shutdown()
    assert first.result() and third.cancelled() and os.listdir(tmp_path) == ["go"]


def test_what_cannot_be_sent_is_named_at_once():
    database = sqlite3.connect(":memory:")
    with isorun.Executor() as pool, pytest.raises(isorun.UsageError, match=r"database \(a Connection\)"):
        pool.submit(lambda: database.execute("SELECT 1"))
    with pytest.raises(isorun.UsageError, match="Did you mean timeout"):
        isorun.Executor(time_out=3)
    with pytest.raises(ValueError, match="greater than 0"):
        isorun.Executor(0)


def test_a_large_array_is_one_mapped_file_until_it_changes(tmp_path):
    def look(array, frame):
        total = float(array.sum() + frame.to_numpy().sum())
        array[0] = -1
        with open("/proc/self/maps") as maps:
            return total, sorted({line.split()[-1] for line in maps if "/array-" in line})

    wide = np.ones((300_000, 2))
    frame = pd.DataFrame(2 * wide)
    output = np.memmap(tmp_path / "output", "f8", "w+", shape=(3, 2))
    with isorun.Executor(max_workers=1) as pool:
        first, second = (pool.submit(look, wide[:, 0], frame).result() for _ in range(2))
        wide[1234, 0] = 2
        third = pool.submit(look, wide[:, 0], frame).result()
        pool.submit(lambda column: column.fill(7), output[1:, 1]).result()
    assert first == second and first[0] == 1_500_000 and len(first[1]) == 2
    assert third[0] == 1_500_001 and len({*first[1], *third[1]}) == 3
    assert output.tolist() == [[0, 0], [0, 7], [0, 7]]
    assert not any(map(os.path.exists, third[1]))


def test_a_call_gets_what_the_caller_had_when_it_was_submitted(tmp_path, monkeypatch):
    def replace(value):
        np.save(tmp_path / "new.npy", np.full(3, value))
        os.replace(tmp_path / "new.npy", tmp_path / "a.npy")
        return np.load(tmp_path / "a.npy", mmap_mode="r")

    before, during = replace(1), replace(2)
    with isorun.Executor(1) as pool:
        pool.submit(wait_for, (tmp_path / "go").exists)
        futures = [pool.submit(np.sum, before), pool.submit(np.sum, during)]
        replace(3)
        for fold in "01":
            monkeypatch.setenv("FOLD", fold)
            futures.append(pool.submit(os.getenv, "FOLD"))
        (tmp_path / "go").touch()
    assert [future.result() for future in futures] == [3, 6, "0", "1"]


def test_a_full_disk_or_a_result_that_exits_fails_one_future():
    class Quits:
        def __reduce__(self):
            return sys.exit, (1,)

    def save():
        raise OSError(28, "No space left on device")

    with isorun.Executor(1) as pool:
        full, quits, fine = pool.submit(save), pool.submit(Quits), pool.submit(abs, -2)
    assert full.exception().errno == 28 and isinstance(quits.exception(), isorun.CallError)
    assert fine.result() == 2


def test_the_standard_arguments_and_the_objects_of_multiprocessing_work(project):
    python(
        project,
        """
        import multiprocessing as mp
        import tempfile

        tempfile.tempdir = "/tmp"  # The manager's socket needs a short path.

        def keep(*given):
            global queue, count, row, barrier
            queue, count, row, barrier = given

        def work(n, scores):
            barrier.wait(60)
            with count.get_lock():
                count.value += n
            row[n - 1] = n
            queue.put(n)
            scores.append(n)

        given = mp.Queue(), mp.Value("i", 10), mp.RawArray("d", 2), mp.Barrier(2)
        context = mp.get_context("spawn")
        with mp.Manager() as manager, isorun.Executor(2, context, keep, given, max_tasks_per_child=1) as pool:
            list(pool.map(work, [1, 2], [scores := manager.list()] * 2))
            assert sorted(scores) == sorted(given[0].get() for _ in "ab") == list(given[2]) == [1, 2]
            waiting = pool.submit((semaphore := context.Semaphore(0)).acquire)
            semaphore.release()
            assert waiting.result() and not semaphore.acquire(False)
            refusal(pool.map, abs, [1], chunksize=0, kind=ValueError)
        assert given[1].value == 13
        refusal(isorun.Executor, 1, mp.get_context("fork"), max_tasks_per_child=1, kind=ValueError)
        """,
    )


def test_the_files_of_arrays_that_are_gone_are_removed(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with isorun.Executor(1) as pool:
        for _ in range(4):
            pool.submit(len, np.random.rand(1 << 18)).result()
        assert len(list(tmp_path.glob("*/array-*"))) == 1


def test_a_named_pool_keeps_its_logs(tmp_path, capsys):
    for _ in range(2):
        with isorun.Executor(name="calls", store=tmp_path) as pool:
            pool.submit(print, "hello")
    assert capsys.readouterr().out == "hello\n" * 2
    assert isorun.load("calls-2", store=tmp_path).trials[0].jobs[0].log().read_text() == "hello\n"


def test_a_script_waits_for_its_futures_unless_it_is_interrupted(project):
    project.write(
        "script.py",
        """
        import pathlib, sys, time
        import isorun

        def work(seconds):
            pathlib.Path("began").touch()
            time.sleep(seconds)
            pathlib.Path("ended").touch()

        future = isorun.Executor().submit(work, float(sys.argv[1]))
        if sys.argv[1] == "200":
            future.result()
        """,
    )
    options = {"cwd": project.path, "env": project.env, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([sys.executable, "script.py", "200"], **options)
    wait_for((project.path / "began").exists)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) and not (project.path / "ended").exists()
    subprocess.run([sys.executable, "script.py", "0.2"], check=True, **options)
    assert (project.path / "ended").exists()


def test_a_child_gets_the_libraries_of_its_own_module_and_not_those_of_a_sibling(project):
    project.write("shop/__init__.py", "")
    project.write("shop/frames.py", "import pandas")
    project.write(
        "shop/trees.py", "import lightgbm\nfrom shop.plain import loaded\ndef look(): return loaded()"
    )
    project.write("shop/plain.py", "import sys\ndef loaded(): return 'pandas' in sys.modules")
    project.write(
        "script.py",
        """
        import isorun, shop.frames, shop.plain, shop.trees
        from isorun.isolation.preload import _with_dependencies

        with isorun.Executor() as pool:
            assert pool.submit(shop.plain.loaded).result() is False
        assert "lightgbm" in _with_dependencies(["shop.trees"])
        """,
    )
    subprocess.run([sys.executable, "script.py"], check=True, cwd=project.path, env=project.env)
