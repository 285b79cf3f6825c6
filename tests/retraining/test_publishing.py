"""The live folder is whole at every moment, and published files stay readable."""

import json
import os
import shutil
import subprocess
import sys
from itertools import count
from subprocess import PIPE

import pytest
from harness import ROOT, wait_for
from nightly import brief, manifest, retrain

WORKER = """
    def train(job):
        (job.dir / "model.txt").write_text(job.data.read_text() * 10_000)
        return float(job.data.read_text())
"""
# For each number N that it reads, forks an isorun that is killed just before its Nth change to the
# published files, or its hook. With 0 it lives.
DOOMED = """
    import os, signal, sys
    import isorun.retraining.pipeline, isorun.retraining.command, isorun.display.choice
    from isorun.cli.main import main

    CHANGES = ("os.rename", "os.symlink", "os.remove", "subprocess.Popen")

    def audit(event, arguments):
        global left
        if event in CHANGES or (event == "open" and arguments[2] & os.O_WRONLY):
            named = repr(arguments[:2])
            inside_rmtree = event == "os.remove" and arguments[0] == "model.txt"
            left -= "live.versions" in named or "told.log" in named or inside_rmtree
            if not left:
                print(event, flush=True)
                os.kill(os.getpid(), signal.SIGKILL)

    for line in sys.stdin:
        if not os.fork():
            left = int(line) or -1
            sys.argv[1:] = ["retrain", "nightly.toml", "--json"]
            sys.addaudithook(audit)
            main()
        print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""
READER = """
    import json, os, time
    from pathlib import Path

    def check():
        json.loads(Path("live/manifest.json").read_text())
        folder = Path("live").resolve()
        made = json.loads((folder / "manifest.json").read_text())
        value = str(int(made["metrics"]["value"]["mean"]))
        assert (folder / "model/model.txt").read_text() == value * 10_000
        assert (folder / "worker/train.py").read_text().endswith(f"# {value}")

    with open("reads", "ab", buffering=0) as reads:
        while not os.path.exists("stop"):
            check()
            reads.write(b".")
            time.sleep(0.005)
"""


@pytest.mark.timeout(900)
def test_a_kill_at_each_step_leaves_a_whole_version(project):
    hook = 'on_promote = ["sh", "-c", "cat >> told.log"]'
    project.write("nightly.toml", f'worker = "train.py"\ndata = "data.txt"\n[publish]\nkeep = 1\n{hook}')
    project.write("doomed.py", DOOMED)
    project.write("reader.py", READER)
    place = {"cwd": project.path, "env": project.env}
    doomed = subprocess.Popen([sys.executable, "doomed.py"], stdin=PIPE, stdout=PIPE, text=True, **place)

    def night(version, step=0):
        project.write("data.txt", str(version))
        project.write("train.py", f"{WORKER}    # {version}")
        print(step, file=doomed.stdin, flush=True)
        return doomed.stdout.readline().strip(), int(doomed.stdout.readline())

    def reads():
        return (project.path / "reads").stat().st_size

    project.write("reads", "")
    deaths = []
    with doomed:
        assert [night(1)[1], night(2)[1]] == [0, 0]
        reader = subprocess.Popen([sys.executable, "reader.py"], **place)
        try:
            for step in count(1):
                said, code = night(version := step + 2, step)
                if code == 0:
                    break
                assert code == -9 and manifest(project)["version"] in (version - 1, version)
                deaths.append((said, manifest(project)["version"] == version))
                wait_for(lambda before=reads(): reads() > before + 1 or reader.poll())  # noqa: B008

                said, code = night(version)
                assert (code, *brief(json.loads(said)["models"][0])) == (0, "promoted", version, version)
                assert json.loads(project.lines("told.log")[-1])["version"] == version
                kept = {"history.json", "lock", f"v{version - 1}", f"v{version}"}
                assert set(os.listdir(project.path / "live.versions")) == kept
        finally:
            project.write("stop", "")
            assert reader.wait() == 0
    expected = {("os.symlink", False), ("os.rename", False), ("os.remove", True), ("subprocess.Popen", True)}
    assert expected <= set(deaths)
    history = retrain(project, verb="models")["history"]
    assert [entry["version"] for entry in history] == list(range(1, version + 1))


def test_format_1_still_opens(project):
    shutil.copytree(ROOT / "tests/fixtures/published-1", project.path, dirs_exist_ok=True)
    (project.path / "live").symlink_to("live.versions/v2")
    listed = retrain(project, verb="models")
    assert [brief(entry) for entry in listed["history"]] == [
        *(("promoted", 1, 1), ("promoted", 2, 2), ("rejected", 3, 2))
    ]
    assert brief(retrain(project)) == ("unchanged", None, 2)
    assert project.isorun("predict", "live", "holdout.txt").stdout.split() == ["prediction", "2.0", "4.0"]
    assert brief(retrain(project, verb="rollback")) == ("rolled_back", 1, 1)
    project.write("train.txt", "3 6\n")
    model = retrain(project, code=3)
    assert (*brief(model), model["score"], model["live_score"]) == ("held", 4, 1, 0, 1.5)

    history = project.path / "live.versions/history.json"
    history.write_text(history.read_text().replace('"format": 1', '"format": 2'))
    assert "newer isorun" in project.refused("retrain", "nightly.toml", code=1)
    history.write_text("{")
    assert "damaged" in project.refused("models", "nightly.toml", code=1)
    history.unlink()
    assert brief(retrain(project)) == ("promoted", 5, 5), "a lost history reuses no number"
    assert brief(retrain(project, verb="rollback")) == ("rolled_back", 1, 1)
