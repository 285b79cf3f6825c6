"""Tags, notes, and what `isorun list` shows and finds."""

import isorun


def test_runs_are_told_apart_and_found(project):
    project.write(
        "train.py",
        "def train(job):\n    (job.dir / 'm').touch()\n"
        "    return {'val_loss': job.params['lr'] + job.params['size']}",
    )
    for name, rate in (("a", "0.1"), ("b", "0.2,0.3")):
        arguments = ["-p", f"lr={rate}", "-p", "size=8", "--name", name, "--tag", f"try-{name}"]
        project.isorun("run", "train.py", *arguments, "--note", f"Tuesday \x1b[2J{name}")
    project.write("n.toml", 'worker = "train.py"\n[params]\nlr = 1\nsize = 8')
    project.isorun("retrain", "n.toml")
    assert project.json("tag", "a", "best")["tags"] == ["try-a", "best"]
    assert project.json("tag", "a", "try-a", "--remove")["tags"] == ["best"]
    assert "cannot be a tag" in project.refused("tag", "a", "two\nlines")

    _, first, _, folded = project.isorun("list").stdout.splitlines()
    assert first.split()[-5:] == ["train.py", "lr=0.1", "best", "Tuesday", "a"]
    assert folded == "(1 run of nightly retraining: isorun list --all)"
    for filters, names in ((["--tag", "best"], "a"), (["-p", "lr=0.3"], "b"), (["--note", "tuesday"], "ab")):
        assert [run["name"] for run in project.json("list", *filters)["runs"]] == list(names)
    store = project.path / "isorun-runs"
    assert isorun.tag("b", note="", store=store).note is None
    assert [run.name for run in isorun.list_runs(tag="try-b", worker="train", store=store)] == ["b"]
