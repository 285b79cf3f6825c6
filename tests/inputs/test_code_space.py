"""Only code, and never a comment or a text, changes how a run goes."""

import pytest

from isorun.core.settings import Settings
from isorun.inputs import code_space, source_scan

SUGGESTS = "job.suggest_int('n', 1, 9)"


@pytest.mark.parametrize(
    ("body", "in_code", "pruner"),
    [
        (f"{SUGGESTS}  # TODO: job.tuning", True, "auto"),
        (f"job.tuning and {SUGGESTS}", True, "none"),
        ("print('job.hp')  # job.suggest_int", False, "auto"),
        ("self.hp", False, "auto"),
    ],
)
def test_a_search_space_is_read_from_code_alone(tmp_path, body, in_code, pruner):
    (worker := tmp_path / "w.py").write_text(f"def train(job):\n    {body}\n")
    found = code_space.detect(
        Settings(mode="search", worker=f"{worker}:train", cwd=str(tmp_path), pruner="auto")
    )
    assert (found.space_in_code, found.pruner) == (in_code, pruner)


@pytest.mark.parametrize(
    ("text", "keeps"),
    [("f(save_best_only=best)", True), ("f(save_best_only=False)", False), ("# save_best_only=True", False)],
)
def test_keeping_the_best_epoch_is_read_from_code_alone(tmp_path, text, keeps):
    (tmp_path / "t.py").write_text(text)
    settings = Settings(command=["sh", "-c", "python t.py"], cwd=str(tmp_path))
    assert source_scan.inspect(settings).keeps_best == keeps
