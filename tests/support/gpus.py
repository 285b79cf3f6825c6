"""A project on a machine with stand-in GPUs. See standins/gpu/driver.py."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

from harness import ROOT

GIB = 1 << 30
TWO_CARDS = [{"uuid": "GPU-aaaa", "total": 16 * GIB}, {"uuid": "GPU-bbbb", "total": 16 * GIB}]
ONE_CARD = TWO_CARDS[:1]
STANDINS = ROOT / "tests" / "standins" / "gpu"
CONTAINERS = ["host pids", "no sizes", "pid 1", "none", "unsupported"]

_HELPERS = '''
import os, time
from pathlib import Path
import driver

GIB = 1 << 30

def note(*words):
    with open("notes.txt", "a") as notes:
        print(*words, file=notes)

def notes():
    return Path("notes.txt").read_text().splitlines()

def until(condition):
    while not condition():
        time.sleep(0.02)

def be_seen(times=2):
    """Stay until the parent has read the cards."""
    reads = driver.folder() / "reads"
    wanted = reads.stat().st_size + times * len(driver.cards()) + 1
    until(lambda: reads.stat().st_size >= wanted)

def gpus():
    return ",".join(card["uuid"] for card in driver.mine())
'''


class Machine:
    def __init__(self, project, cards=TWO_CARDS, constants=None, **details):
        self.project = project
        self.folder = project.path / "machine"
        self.folder.mkdir(exist_ok=True)
        self.locks = project.path / "locks"
        (self.folder / "machine.json").write_text(json.dumps({"cards": cards, **details}))
        project.write("helpers.py", _HELPERS)
        for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"):
            project.env.pop(name, None)
        project.env |= {
            "PYTHONPATH": os.pathsep.join(filter(None, [str(STANDINS), os.environ.get("PYTHONPATH")])),
            "STANDIN_GPUS": str(self.folder),
            "STANDIN_CONSTANTS": json.dumps(
                {"isorun.supervisor.device_placement.QUIET_WAIT": 0.2, **(constants or {})}
            ),
            "ISORUN_DEVICE_LOCKS": str(self.locks),
        }

    @contextmanager
    def outsider(self, size, card=0, draws=False, name=None):
        """Somebody else's process, which holds memory on a card until the block ends."""
        code = f"import driver; driver.allocate({size}, driver.cards()[{card}]); print(flush=True); input()"
        if name:
            code = f"import pathlib; pathlib.Path('/proc/self/comm').write_text({name!r}); {code}"
        if draws:
            code = f"import driver, os; (driver.folder() / f'draws_{{os.getpid()}}').touch(); {code}"
        environment = {**self.project.env, "STANDIN_CONSTANTS": "{}"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-c", code], env=environment, **pipes) as process:
            try:
                assert process.stdout.readline()
                yield process
            finally:
                process.kill()

    def said(self, text):
        return text in (self.project.path / "err.txt").read_text()

    def result(self, process, code=0):
        assert process.wait(120) == code, (self.project.path / "err.txt").read_text()
        return json.loads((self.project.path / "out.txt").read_text())
