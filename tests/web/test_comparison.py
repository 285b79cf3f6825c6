"""The comparison page shows the scores that its verdict rests on."""

import html
import json
import re
from contextlib import closing
from urllib.request import urlopen

import pytest
from stored_search import FAILED, write_search

import isorun
from isorun.core.records import RunStatus, Status, TrialRecord
from isorun.store.ledger import LedgerWriter

# Its predictions are off by `bias`. What it calls val_loss is that, times SCALE.
WORKER = """
    import numpy as np

    def train(job):
        y = np.linspace(0, 10, 40)
        val = job.split(len(y))[1]
        job.save_oof(y[val] + job.params["bias"], y=y[val])
        return {"val_loss": SCALE * job.params["bias"]}

    def predict(model_dir, data):
        return np.zeros(1)
"""


class Page:
    def __init__(self, store, *names):
        with isorun.ui(port=0, store=store) as server:
            self.html = urlopen(f"{server.url}compare?run={'&run='.join(names)}").read().decode()
        self.data = json.loads(self.html.partition('id="data">')[2].partition("</script>")[0])
        self.verdict = words(self.html.partition('id="verdict">')[2].partition("</section>")[0])

    def row(self, name):
        """The style and text of each cell of the first row of that name."""
        row = self.html.partition(f'pinned">{name}</th>')[2].partition("</tr>")[0]
        return [
            (style, words(text))
            for style, text in re.findall(r'<td class="(\w*)"[^>]*>(.*?)</td>', row, re.S)
        ]


def words(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", markup)).split())


@pytest.mark.slow
def test_two_meanings_of_one_name_and_an_ensemble_of_one(project):
    for name, scale, biases in (("near", 100, "1,3"), ("far", 0.01, "2")):
        project.write(f"{name}.py", WORKER.replace("SCALE", str(scale)))
        project.isorun("run", f"{name}.py", "-p", f"bias={biases}", "--folds", 3, "--name", name)
    page = Page(project.path / "isorun-runs", "near", "far")
    document = project.json("compare", "near", "far")
    assert "near is better" in page.verdict
    shown = [float(text.split()[0]) for _, text in page.row(document["metric"])]
    assert shown == pytest.approx([each["score"] for each in document["scores"]]) and shown[0] < shown[1]
    assert [each["folds"][0] for each in page.data["compared"]] == [[score] * 3 for score in shown]
    assert page.row("val_loss") == [("muted", "100 ± 0"), ("muted", "0.0200 ± 0")]

    assert len(project.json("ensemble", "near", "--name", "one")["members"]) == 1
    page = Page(project.path / "isorun-runs", "one", "near:1")
    assert "one is better" in page.verdict
    assert page.row("val_loss")[0] == ("score", "100 ± 0 of near:0")
    assert [each["folds"][0] for each in page.data["compared"]] == [[100] * 3, [300] * 3]


@pytest.mark.slow
def test_the_difference_in_code(project):
    for name, line in (("one", "LOSS = 1"), ("two", "LOSS = 2  # <b>")):
        project.write(
            "train.py", f"{line}\n\n\ndef train(job):\n    return {{'loss': LOSS * job.params['n']}}\n"
        )
        project.isorun("run", "train.py", "-p", "n=1,2", "--name", name)
    project.write("train.py", "today's file is of no account")
    code = Page(project.path / "isorun-runs", "one", "two", "one:1").html.partition('id="code">')[2]
    assert re.findall(r'class="(added|removed)">(.*)', code) == [
        ("removed", "-LOSS = 1"),
        ("added", "+LOSS = 2  # &lt;b&gt;"),
    ]
    assert "from one to one:1 They have the same code" in words(code)


def test_a_failed_run_is_left_out_and_an_unfinished_one_is_judged_so_far(tmp_path):
    write_search(tmp_path, "a")
    with closing(LedgerWriter(write_search(tmp_path, "b", shift=1).ledger)) as ledger:
        page = Page(tmp_path, "a", "b", f"a:{FAILED[0]}")
        assert (
            "a and b: a is better" in page.verdict
            and "a:4 is left out. Trial 4 of a is failed" in page.verdict
        )
        assert "so far" not in page.verdict and page.data["judged"] is None
        assert page.row("val_loss")[:2] == [("score", "0.0200 ± 0.0100"), ("score", "1.0200 ± 0.0100")]
        header = ledger.header()
        header.status = RunStatus.RUNNING
        ledger.put_header(header)
        ledger.commit()
    verdict = Page(tmp_path, "a", "b").verdict
    assert "b has not finished" in verdict and "a and b, so far: a is better" in verdict
    assert "so far" not in Page(tmp_path, "a", "b:7").verdict


def test_parameters_are_compared_whole(tmp_path):
    folder = "/data/" + "deep/" * 20
    for name, lr, size in (("a", 0.12345671, 1), ("b", 0.12345672, "1")):
        params = {"path": f"{folder}{name}.csv", "same": folder, "lr": lr, "size": size}
        with closing(LedgerWriter(write_search(tmp_path, name).ledger)) as ledger:
            ledger.put_trial(TrialRecord(7, params, Status.SUCCEEDED))
            ledger.commit()
    page = Page(tmp_path, "a", "b")
    assert [(style, text[0], text[-10:]) for style, text in page.row("path")] == [
        ("differs", "…", "deep/a.csv"),
        ("differs", "…", "deep/b.csv"),
    ]
    assert [style for style, _ in page.row("same")] == ["muted", "muted"]
    assert page.row("lr") == [("differs", "0.12345671"), ("differs", "0.12345672")]
    assert page.row("size") == [("differs", "1"), ("differs", '"1"')]
