"""The manual's four commands, from a public table to a blended submission."""

import re
import shlex

import pandas as pd
import pytest
import readers
from harness import ROOT
from sklearn.metrics import roc_auc_score


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_the_submission_is_accurate_and_in_the_inputs_order(project):
    truth = readers.competition(project)
    page = (ROOT / "docs/guides/ensembles.md").read_text()
    commands = re.search(r"```console\n(.*?)```", page, re.S)[1].splitlines()
    assert len(commands) == 4
    for command in commands:
        project.isorun(*shlex.split(command)[1:])
    submission = pd.read_csv(project.path / "submission.csv")
    assert list(submission) == ["id", "diagnosis"] and submission["id"].tolist() == truth.index.tolist()
    assert roc_auc_score(truth["diagnosis"] == "malignant", submission["diagnosis"]) > 0.97
