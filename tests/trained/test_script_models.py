"""A script that defines predict(model_dir, data) predicts with its stored code, as a worker does."""

import pytest

import isorun
from isorun.inputs.functions import script_predicts

PREDICT = "def predict(model_dir, data):\n    return [OFFSET + 0.5] * 12\n"
GUARD = "if __name__ == '__main__':\n    main()\n"
SCRIPT = f"""
DB_PASSWORD = "made-up-for-training"
def main():
    import isorun
    job = isorun.current_job()
    _, val = job.split(12)
    (job.dir / "model.txt").write_text(str(len(DB_PASSWORD)))
    job.save_oof([OFFSET + 0.5] * len(val), y=[2.5] * len(val))
{PREDICT}{GUARD}"""


@pytest.mark.parametrize(
    ("text", "predicts"),
    [
        (PREDICT + GUARD, True),
        (PREDICT + "main()", False),
        ("def predict(model, rows): ...\n" + GUARD, False),
    ],
)
def test_only_an_importable_script_with_those_arguments_predicts(project, text, predicts):
    assert script_predicts(str(project.path / project.write("script.py", text))) is predicts


@pytest.mark.slow
def test_edits_of_a_script_are_blended_each_with_its_own_code(project):
    for name, offset in (("low", 1), ("high", 3)):
        project.write("script.py", f"OFFSET = {offset}{SCRIPT}")
        project.isorun("run", "--folds", 2, "--name", name, "--", "python", "script.py")
    (project.path / "script.py").unlink()
    rows = project.write("new.csv", "x\n" + "1\n" * 12)
    assert project.isorun("predict", "low", rows).stdout.split()[1] == "1.5"
    project.isorun("ensemble", "low", "high", "--name", "blend")
    project.isorun("publish", "blend", "served")
    served = project.path / "served"
    assert isorun.load_model(served).predict(project.path / rows)["prediction"].tolist() == [2.5] * 12
    assert not any("made-up" in path.read_text() for path in served.rglob("*.py"))
