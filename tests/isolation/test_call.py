"""isorun.call, from programs with no `__main__` guard."""

import signal

from harness import wait_for
from programs import finish, python, start


def test_values_go_and_come_back(project):
    done = python(
        project,
        """
        import dataclasses, functools, pickle, random
        import numpy as np

        print("the program runs once")
        table = np.arange(6)

        @dataclasses.dataclass
        class Point:
            x: int

            def scaled(self):
                return self.x * factor

        @functools.cache
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

        def work(a, *, function):
            print("from the child")
            print("to its error stream", file=sys.stderr)
            return os.getpid(), table * a, pickle.loads(pickle.dumps(Point(function))), fibonacci(40)

        factor = 2
        pid, array, point, number = isorun.call(work, 3, function=5)
        assert pid != os.getpid() and not os.path.exists(f"/proc/{pid}")
        assert (array.tolist(), point, number) == ([0, 3, 6, 9, 12, 15], Point(5), 102334155)
        factor = 10
        assert point.scaled() == 50, "the caller's class is still its own"
        big = isorun.call(lambda: np.full(100 << 20, 7, "u1"))
        assert big.shape == (100 << 20,) and big.min() == 7 and big.flags.writeable
        assert isorun.call(lambda: None) is None and isorun.call(divmod, 7, 2) == (3, 1)
        assert isorun.call(lambda: random.random()) != isorun.call(lambda: random.random())
        """,
    )
    assert done.stdout == "the program runs once\nfrom the child\n"
    assert done.stderr == "to its error stream\n"
    assert sorted(path.name for path in project.path.rglob("*")) == ["program.py", "tmp"]


def test_exceptions_come_back_with_their_traceback(project):
    done = python(
        project,
        """
        import threading

        class Odd(Exception):
            def __init__(self, row, column):
                super().__init__(f"bad cell {row},{column}")
                self.row = row

        def fail(make):
            raise make()

        odd = refusal(isorun.call, fail, lambda: Odd(3, 4), kind=Odd)
        assert (str(odd), odd.row) == ("bad cell 3,4", 3)
        assert "lock" in str(refusal(isorun.call, fail, lambda: OSError(threading.Lock()), kind=OSError))
        assert refusal(isorun.call, open, "absent", kind=FileNotFoundError).filename == "absent"

        def lookup():
            return {}["key"]

        isorun.call(lookup)
        """,
        code=1,
    )
    assert done.stdout == ""
    assert done.stderr.count("in lookup") == 1 and 'return {}["key"]' in done.stderr
    assert done.stderr.endswith("KeyError: 'key'\n")


def test_other_endings_are_named_and_never_retried(project):
    python(
        project,
        """
        import signal, threading

        def end(how):
            with open("calls", "a") as file:
                file.write("+")
            return how()

        def failure(how):
            error = refusal(isorun.call, end, how, kind=isorun.CallError)
            return f"{error.outcome}: {error}"

        assert failure(lambda: os.kill(os.getpid(), signal.SIGKILL)).startswith("killed")
        assert "SIGSEGV" in failure(lambda: os.kill(os.getpid(), signal.SIGSEGV))
        assert "sys.exit(3)" in failure(lambda: sys.exit(3))
        assert "return value, a lock, cannot be sent back" in failure(lambda: threading.Lock())
        refusal(isorun.call, end, lambda: bytearray(1 << 60), kind=MemoryError)

        def late():
            import numpy
            with open("calls", "a") as file:
                file.write("+")
            os.environ["OMP_NUM_THREADS"] = "77"

        isorun.call(late)
        assert Path("calls").read_text() == "++++++"
        """,
    )


def test_the_template_stays_warm_and_changes_are_picked_up(project):
    project.write("lib/helper.py", "def answer(): return 1")
    python(
        project,
        """
        sys.path.append("lib")
        import helper, importlib, psutil, shutil

        def template():
            import numpy, psutil
            return psutil.Process().parent().ppid()

        def larger():
            import h5py
            return template()

        first = isorun.call(larger)
        assert isorun.call(larger) == isorun.call(template) == first
        assert psutil.Process(first).ppid() == os.getpid()

        assert isorun.call(helper.answer) == 1
        Path(helper.__file__).write_text("def answer(): return 2")
        assert isorun.call(helper.answer) == isorun.call(lambda: helper.answer()) == helper.answer() == 1
        shutil.rmtree("lib/__pycache__")
        importlib.reload(helper)
        assert isorun.call(helper.answer) == isorun.call(lambda: helper.answer()) == 2

        os.environ["COLOUR"] = "green"
        os.chdir("lib")
        assert isorun.call(lambda: (os.environ["COLOUR"], os.getcwd())) == ("green", os.getcwd())
        del os.environ["COLOUR"]
        assert isorun.call(os.getenv, "COLOUR") is None

        psutil.Process(first).kill()
        assert isorun.call(larger) != first
        """,
    )


def test_threads_forks_handlers_and_other_children(project):
    python(
        project,
        """
        import signal, subprocess
        from concurrent.futures import ThreadPoolExecutor
        import psutil

        def template():
            return psutil.Process().parent().ppid()

        def meet(number):
            Path(f"here-{number}").touch()
            until(lambda: len(list(Path().glob("here-*"))) == 3)
            return number, template()

        def handlers():
            return {number: signal.getsignal(number) for number in signal.valid_signals()}

        signal.signal(signal.SIGTERM, lambda *_: None)
        before, signal.signal = handlers(), None
        other = subprocess.Popen(["sh", "-c", "exit 7"])
        with ThreadPoolExecutor(3) as pool:
            answers = list(pool.map(lambda number: isorun.call(meet, number), range(3)))
        ours = isorun.call(template)
        assert answers == [(0, ours), (1, ours), (2, ours)]
        assert handlers() == before
        assert os.waitstatus_to_exitcode(os.waitpid(other.pid, 0)[1]) == 7

        if not (pid := os.fork()):
            sys.exit(0 if isorun.call(template) != ours else 1)
        assert os.waitpid(pid, 0)[1] == 0
        assert isorun.call(template) == ours
        """,
    )


_WAITS = """
def wait():
    Path("pid").write_text(str(os.getpid()))
    Path("began").touch()
    time.sleep(600)

try:
    isorun.call(wait)
except KeyboardInterrupt:
    print(os.path.exists(f"/proc/{Path('pid').read_text()}"), isorun.call(abs, -1))
"""


def test_an_interrupt_ends_the_child_first(project):
    host = start(project, _WAITS)
    wait_for((project.path / "began").exists)
    host.send_signal(signal.SIGINT)
    assert finish(host).stdout == "False 1\n"


def test_a_killed_host_leaves_nothing(project):
    host = start(project, _WAITS)
    wait_for((project.path / "began").exists)
    host.kill()
    finish(host, -signal.SIGKILL)
    project.assert_nothing_left(60)
    python(project, "isorun.call(int)")
    assert not any((project.path / "tmp").iterdir())


def test_a_host_with_many_files_and_blocked_signals(project):
    python(
        project,
        """
        import resource, signal

        resource.setrlimit(resource.RLIMIT_NOFILE, (2000, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        files = [os.open(os.devnull, os.O_RDONLY) for _ in range(1100)]
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        assert isorun.call(signal.pthread_sigmask, signal.SIG_BLOCK, []) == set()
        """,
    )


def test_calls_from_many_threads_each_get_their_own_answer(project):
    python(
        project,
        """
        import os
        from concurrent.futures import ThreadPoolExecutor

        def work(number):
            return 12 // number, os.getpid()

        with ThreadPoolExecutor(7) as pool:
            bad, *good = [pool.submit(isorun.call, work, number) for number in range(7)]
        assert isinstance(bad.exception(), ZeroDivisionError)
        values, pids = zip(*(future.result() for future in good))
        assert values == (12, 6, 4, 3, 2, 2) and len(set(pids)) == 6
        """,
    )
