"""The live folder is whole at every moment, and published files stay readable."""

import json
import os
import shutil
import subprocess
import sys
from itertools import count

from harness import ROOT, wait_for
from nightly import brief, manifest, retrain

WORKER = """
    def train(job):
        (job.dir / "model.txt").write_text(job.data.read_text() * 10_000)
        return float(job.data.read_text())
"""
# isorun, killed just before its Nth change to the published files, or before its hook.
DOOMED = """
    import os, signal, sys
    from isorun.cli.main import main

    left = int(sys.argv.pop(1))
    CHANGES = ("os.rename", "os.symlink", "os.mkdir", "os.rmdir", "os.remove", "subprocess.Popen")

    def audit(event, arguments):
        global left
        writes = event == "open" and arguments[2] & os.O_WRONLY
        named = repr(arguments[:2])
        inside_rmtree = event in ("os.remove", "os.rmdir") and "/" not in named
        ours = "live.versions" in named or "told.log" in named or inside_rmtree
        if ours and (writes or event in CHANGES):
            left -= 1
            if not left:
                print(event, named, flush=True)
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(audit)
    main()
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
        return made["version"]

    if __name__ == "__main__":
        while not os.path.exists("stop"):
            version = check()
            if not os.path.exists(f"seen-{version}"):
                Path(f"seen-{version}").touch()
            time.sleep(0.002)
"""


def test_a_kill_at_each_step_leaves_a_whole_version(project):
    hook = 'on_promote = ["sh", "-c", "cat >> told.log"]'
    project.write("nightly.toml", f'worker = "train.py"\ndata = "data.txt"\n[publish]\nkeep = 1\n{hook}')
    project.write("doomed.py", DOOMED)
    project.write("reader.py", READER)

    def change(value):
        project.write("data.txt", str(value))
        project.write("train.py", f"{WORKER}    # {value}")

    for value in (1, 2):
        change(value)
        retrain(project)
    place = {"cwd": project.path, "env": project.env}
    reader = subprocess.Popen([sys.executable, "reader.py"], **place)
    deaths = []
    try:
        for step in count(1):
            change(version := step + 2)
            command = [sys.executable, "doomed.py", str(step), "retrain", "nightly.toml", "--quiet"]
            done = subprocess.run(command, capture_output=True, text=True, **place)
            if done.returncode == 0:
                break
            assert done.returncode == -9, done.stderr
            deaths.append((done.stdout.split()[0], manifest(project)["version"] == version))
            assert manifest(project)["version"] in (version - 1, version)
            subprocess.run([sys.executable, "-S", "-c", "import reader; reader.check()"], check=True, **place)

            assert brief(retrain(project)) == ("promoted", version, version), done.stdout
            assert json.loads(project.lines("told.log")[-1])["version"] == version
            kept = {"history.json", "lock", f"v{version - 1}", f"v{version}"}
            assert set(os.listdir(project.path / "live.versions")) == kept
            wait_for(lambda seen=project.path / f"seen-{version}": seen.exists() or reader.poll())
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
