"""The table of ways for a job to end. Every way of starting children must give these outcomes."""

from harness import jobs_of

WORKER = """
import ctypes, multiprocessing, os, signal, subprocess, sys, threading, time
from concurrent.futures import ProcessPoolExecutor

STUBBORN = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(600)"

def square(x):
    return x * x

def returns(job):
    return {"score": 1}

def raises(job):
    (job.dir / "half-a-model").write_text("x")
    raise ValueError("no such layer")

def segfaults(job):
    ctypes.string_at(0)

def aborts(job):
    os.abort()

def exits_zero(job):
    sys.exit(0)

def exits_three(job):
    sys.exit(3)

def vanishes(job):
    os._exit(0)

def vanishes_loudly(job):
    print("fatal: giving up", file=sys.stderr)
    os._exit(7)

def is_killed(job):
    os.kill(os.getpid(), signal.SIGKILL)

def hangs(job):
    time.sleep(600)

def hangs_in_native_code(job):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    while True:
        ctypes.PyDLL(None).sleep(600)

def returns_when_told_to_stop(job):
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    while not stop.is_set():
        time.sleep(0.05)
    return {"score": 0}

def wakes_at_any_signal(job):
    signal.pause()
    return {"score": 0}

def hoards(job):
    hoard = [b"x" * (10 << 20) for _ in range(60)]
    time.sleep(600)

def asks_too_much(job):
    bytearray(1 << 50)

def diverges(job):
    job.report(0, loss=float("nan"))

def returns_nonsense(job):
    return "done"

def leaves_a_daemon(job):
    subprocess.run(["sh", "-c", f'"$0" -c "{STUBBORN}" &', sys.executable], start_new_session=True)
    return 1

def uses_pools(job):
    total = 0
    for method in ("fork", "spawn"):
        with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
            total += sum(pool.map(square, range(4)))
    assert total == 28

def prints_protocol(job):
    print('{"kind": "ended", "ending": {}}')
    os.write(1, b"\\xff\\xfe\\x00")
    return 1

def train(job):
    return globals()[job.params["way"]](job)
"""

# The way, its outcome, and words that its message must hold.
WAYS = [
    ("returns", "succeeded", None),
    ("raises", "exception", "ValueError: no such layer"),
    ("segfaults", "crash", "SIGSEGV (Segmentation fault) in segfaults"),
    ("aborts", "crash", "SIGABRT"),
    ("exits_zero", "no_result", "sys.exit(0)"),
    ("exits_three", "exception", "sys.exit(3)"),
    ("vanishes", "no_result", "status 0"),
    ("vanishes_loudly", "crash", "fatal: giving up"),
    ("is_killed", "killed", "SIGKILL"),
    ("hoards", "host_oom", "--max-memory 300 MiB"),
    ("asks_too_much", "host_oom", "MemoryError"),
    ("diverges", "diverged", "NaN"),
    ("returns_nonsense", "exception", "Return a dict of numbers"),
    ("leaves_a_daemon", "succeeded", None),
    ("uses_pools", "succeeded", None),
    ("prints_protocol", "succeeded", None),
]
HANGS = [
    ("hangs", "timeout", "in hangs"),
    ("hangs_in_native_code", "timeout", "in hangs_in_native_code"),
    ("wakes_at_any_signal", "timeout", "--timeout"),
    ("returns_when_told_to_stop", "timeout", "--timeout"),
]


def run_table(project, *options):
    """Run every way, with `options` added, and return each way's job."""
    project.write("ways.py", WORKER)
    jobs = {}
    for ways, limit in ((WAYS, ["--max-memory", "300M"]), (HANGS, ["--timeout", "3", "--jobs", "4"])):
        names = [way[0] for way in ways]
        fixed = ["-p", "way=" + ",".join(names), "--retries", "0", "--max-failures", "0"]
        document = project.json("run", "ways.py", *fixed, *limit, *options, code=1)
        assert document["status"] == "complete"
        jobs.update(zip(names, jobs_of(document), strict=True))
    return jobs


def check(job, outcome, words):
    last = job["attempts"][-1]
    assert last["outcome"] == outcome, last
    assert job["status"] == ("succeeded" if outcome == "succeeded" else "failed")
    assert last["message"] is None if words is None else words in last["message"], last
