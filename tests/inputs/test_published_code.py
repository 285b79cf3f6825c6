"""Which of the files that a module names are published with it."""

import os

from isorun.inputs.published_code import copy_code


def test_outputs_and_large_inputs_that_a_module_names_are_not_published(tmp_path):
    small = ("scripts/train.py", "train.py", "vocab/words.txt", "runs/a/ledger.sqlite", "loop/a.txt")
    for name in (*small, "models/v1/manifest.json", "models/v1/worker/train.py", "big.csv", "data/big.csv"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"# {name}")
    for name in ("big.csv", "data/big.csv"):
        os.truncate(tmp_path / name, 65 << 20)
    for link, target in {"live": "models/v1", "linked": "data", "broken": "gone", "loop/up": "."}.items():
        (tmp_path / link).symlink_to(target)
    (folder := tmp_path / "out/v2/worker").mkdir(parents=True)
    (tmp_path / "config.py").write_text(f"PATHS = {os.listdir(tmp_path)}".replace("'scripts'", "''"))
    copy_code(
        folder, {"train.py": str(tmp_path / "scripts/train.py")}, {"config": str(tmp_path / "config.py")}
    )
    assert sorted(os.listdir(folder)) == ["config.py", "train.py", "vocab"]
    assert (folder / "train.py").read_text() == "# scripts/train.py"
