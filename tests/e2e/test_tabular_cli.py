"""The tabular worker's defaults, through the command line."""

import json
import subprocess
import sys
from pathlib import Path


def test_five_folds_of_the_embedded_data_in_five_processes(tmp_path):
    command = [Path(sys.executable).with_name("isorun"), "run", "tabular", "--folds", "5", "--json"]
    done = subprocess.run([*command, "--store", tmp_path], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    (trial,) = json.loads(done.stdout)["trials"]
    assert trial["metrics"]["val_accuracy"]["mean"] >= 0.93
    assert len({job["attempts"][-1]["pid"] for job in trial["jobs"]}) == 5
    for job in trial["jobs"]:
        assert {"model.keras", "preprocessing.json"} <= {path.name for path in Path(job["dir"]).iterdir()}
    assert done.stderr.count("classification of 'benign', 'malignant'") == 1
