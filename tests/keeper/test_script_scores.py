"""A score is read whichever logger prints it, and a command's Keras lines say which epoch counts."""

import os
import sys

import pytest

from isorun.core.objectives import usual_objective
from isorun.core.protocol import Ending, Returned, Spec
from isorun.keeper import commit
from isorun.keeper.scrape_metrics import Scraper, in_line
from isorun.system.log_tail import Lines

ABSL = "I0105 08:30:00.123456 140107028310912 legacy.py:4] "


@pytest.mark.parametrize(
    "line",
    [
        ABSL + "val_auc: 0.9",
        "W20240105 08:30:00.123456 0x7f12 train.cc:40] val_auc = 0.9, batches: 12",
        "2024-01-05 08:30:00 I val_auc: 0.9",
        "2024-01-05 08:30:00.123: I val_auc: 0.9",
        "INFO:root:val_auc:0.9",
        "2024-01-05 08:30:00,123 - train - INFO - val_auc   : 0.9",
        "2024-01-05 08:30:00.123 | INFO     | __main__:train:12 - val_auc=0.9",
        'level=info msg="val_auc: 0.9"',
        '{"level": "INFO", "message": "val_auc: 0.9"}',
        '{"record": {"message": "val_auc: 0.9"}}',
        ABSL + '{"val": {"auc": 0.9}}',
        "{'val_auc': '0.9'}",
        "val_auc: tf.Tensor(0.9, shape=(), dtype=float32)",
        "val_auc=Array(0.9, dtype=float32)",
        "│   val_auc   │   0.9   │",
        "[12:00] trainer > │   val_auc   │   0.9   │",
        "val_auc 0.9",
        ABSL + "fold 2 of 5, val_auc  0.9.",
    ],
)
def test_a_score_is_read_and_shown_whichever_logger_prints_it(line):
    assert in_line(line) == {"val_auc": 0.9}
    assert Lines().feed(line.encode() + b"\n") == [line]


def test_a_printed_score_ranks_by_default_in_any_letter_case():
    assert usual_objective(in_line("Train Loss: 0.2, Val Loss: 0.4")) == [("val_Loss", False)]
    assert usual_objective(in_line("Loss: 0.2, Validation AUC: 0.9")) == [("validation_AUC", True)]


def test_a_space_alone_joins_only_a_scores_name_to_a_decimal_number():
    assert in_line("step 9: train loss 2.5, val loss 3.5") == {
        "loss": 3.5,
        "train_loss": 2.5,
        "val_loss": 3.5,
    }
    assert in_line("kappa 0.5, Python 3.11", ["kappa"]) == {"kappa": 0.5}
    assert not in_line("val 20.0% of rows, val 0.2, score 3 models, auc 1.2.3, loss 0.5s, loss:0")


def test_tensorflows_own_lines_give_nothing():
    assert not in_line(
        "2024-01-05 08:30:00.1: I tensorflow/core/a.cc:12] Created device, pci bus id: 3, size: 5"
    )


def fit(losses, planned, name="val_loss", prefix=""):
    for epoch, loss in enumerate(losses, 1):
        yield f"{prefix}Epoch {epoch}/{planned}"
        yield f"{prefix}4/4 - 0s - loss: 1 - {name}: {loss}"


def scored(folder, lines, objective="val_loss"):
    spec = Spec(
        "", "", str(folder), "", "", str(folder), command=["sh", "-c", "python t.py"], objective=objective
    )
    scraper, returned, ending = Scraper([], objective, [objective]), Returned("returned"), Ending("")
    for line in lines:
        scraper.feed(line)
    commit.score(spec, ending, returned, scraper)
    if ending.returned and ending.returned.errors:
        return ending.returned.errors[0]["message"].split(",")[0]
    return returned.metrics[objective], returned.epoch, [each["kind"] for each in ending.warnings]


RESTORED = "Restoring model weights from the end of the best epoch: 2."


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([*fit([3, 1, 2], 3)], (2, 3, [])),
        ([*fit([3, 1, 2], 9), RESTORED], (1, 2, [])),
        ([*fit([3, 1, 2], 9, prefix=ABSL), ABSL + RESTORED], (1, 2, [])),
        ([*fit([3, 1, 2], 9)], "isorun cannot see which weights this command saved"),
        ([*fit([3, 2, 1], 9)], (1, 3, [])),
        ([*fit([3, 1, 2], 9), "val_loss: 0.5"], (0.5, 3, [])),
        ([*fit([3, 1, 2], 9), RESTORED, "val_loss: 2.0"], (1, 2, ["last_epoch_score"])),
        ([*fit([3, 1, 2], 9), RESTORED, *fit([5, 4], 2)], (4, 2, [])),
        ([*fit([3], 1), *fit([5], 1, "val_loss_1")], (5, 1, [])),
        (["4/4 - 0s - loss: 1 - val_loss: 3", *fit([4, 5], 2, "val_loss_1")], (5, 2, [])),
        ([*fit([3], 1), *fit([5], 1, "mae")], "val_loss was last measured in epoch 1 of fit 1"),
        ([*fit([3], 1), *fit([5], 1, "mae"), "val_loss: 4"], (4, 1, [])),
        ([*fit([3], 1, "val_mae"), *fit([5], 1)], (5, 1, ["ignored_metric"])),
    ],
)
def test_a_command_that_cannot_be_watched_is_scored_by_what_keras_prints(tmp_path, lines, expected):
    assert scored(tmp_path, lines) == expected


@pytest.mark.parametrize(
    "command", [["sh", "-c", "python t.py; true"], ["bash", "-ec", "python -m t"], ["python", "-m", "t"]]
)
def test_the_code_behind_a_command_is_guarded_and_its_silent_restore_suspected(project, command):
    project.env["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), project.env["PATH"]])
    project.write("stopping.py", "options = dict(restore_best_weights=True)")
    project.write("t.py", f"import stopping\nprint({chr(10).join(fit([3, 1, 2], 3))!r})")
    assert "cannot see which weights" in project.isorun("run", "--name", "r", "--", *command, code=1).stdout
    project.write("stopping.py", "options = {}")
    assert "stopping.py" in project.isorun("run", "--name", "r", "--", *command, code=2).stderr
    assert "cannot see" not in project.isorun("run", "--name", "s", "--", *command).stdout


def test_a_history_in_metrics_json_is_read_at_the_restored_epoch(tmp_path):
    (tmp_path / "metrics.json").write_text('{"val_loss": [3, 1, 2]}')
    assert scored(tmp_path, [*fit([3, 1, 2], 9), RESTORED]) == (1, 2, [])
