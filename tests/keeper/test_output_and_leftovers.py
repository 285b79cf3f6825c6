"""A job's streams behave as any program's, and its shared memory is freed however it ends."""

import os
import sys

import pytest
from harness import jobs_of

STREAMS = """
import io, signal, sys

def train(job):
    global second
    sys.stdout.reconfigure(encoding="utf-8")
    sys.stderr = io.TextIOWrapper(sys.stderr.detach(), encoding="utf-8")
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
    for _ in range(20):
        print("z" * 100_000)
    signal.setitimer(signal.ITIMER_REAL, 0)
    second = open(sys.stdout.fileno(), "w", closefd=False)
    print("last line", file=second)
"""


@pytest.mark.parametrize("start", ["auto", "exec"])
def test_streams_can_be_set_up_anew_and_lose_nothing(project, start):
    project.write("w.py", STREAMS)
    [job] = jobs_of(project.json("run", "w.py", "--start", start))
    with open(job["attempts"][0]["log"]) as log:
        assert log.read() == ("z" * 100_000 + "\n") * 20 + "last line\n"


@pytest.mark.skipif(sys.platform != "linux", reason="It looks into /dev/shm.")
@pytest.mark.parametrize(
    ("ending", "message"), [("pass", None), ("sys.exit('No rows')", "No rows"), ("time.sleep(60)", "")]
)
def test_shared_memory_is_freed(project, ending, message):
    project.write(
        "s.py",
        f"""
        import sys, time
        from multiprocessing.shared_memory import SharedMemory
        block = SharedMemory(create=True, size=1000)
        open("name.log", "w").write(block.name)
        {ending}
        """,
    )
    run = project.json("run", "--timeout=3s", "--", sys.executable, "s.py", code=int(message is not None))
    assert not os.path.exists("/dev/shm/" + (project.path / "name.log").read_text())
    assert (jobs_of(run)[0]["attempts"][0]["message"] or "").endswith(message or "")
