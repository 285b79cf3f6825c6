import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from isorun.core import placeholders
from isorun.keeper.scrape_metrics import Scraper, in_line

NAMES = st.from_regex(r"[a-z][a-z0-9_]{0,12}", fullmatch=True)
METRICS = st.dictionaries(NAMES, st.floats(allow_nan=False), min_size=1, max_size=5)


@pytest.mark.parametrize(
    ("line", "metrics"),
    [
        ("4/4 ━━━━ 0s 5ms/step - loss: 0.25 - val_loss: 1.2e-03", {"loss": 0.25, "val_loss": 0.0012}),
        ("4/4 [====] - ETA: 3s - loss: -1.5", {"loss": -1.5}),
        ("loss=0.5, top-1=91.2%", {"loss": 0.5, "top-1": 91.2}),
        ("Test accuracy: 0.98.", {"accuracy": 0.98, "test_accuracy": 0.98}),
        ("{'f1': np.float64(0.5), 'n': 3}", {"f1": 0.5, "n": 3}),
        ('{"val": {"auc": 0.7}, "ok": true, "loss": [3, 2], "tag": "x"}', {"val_auc": 0.7, "loss": 2}),
        ("val/loss:0.5", {"val/loss": 0.5}),
        ("on /device:GPU:0 at localhost:8080, train.py:12, 12:30:01, version: 2.22.0", {}),
        ("Total params: 1,234 (4 KB)", {}),
        ("auc: 0,9", {}),
        ("auc: 0.9±0.01, f1: 0.8+/-0.02, mae: 0.7(best)", {"auc": 0.9, "f1": 0.8, "mae": 0.7}),
        ("auc: tensor(1.), lr: 1.e-05, loss=0.5,123", {"auc": 1, "lr": 1e-5, "loss": 0.5}),
        ("auc\t: 0.9! f1: 0.8...", {"auc": 0.9, "f1": 0.8}),
        ("auc: [0.9] f1: array([0.8]) per_class: [0.1 0.2] shape: [3]", {"auc": 0.9, "f1": 0.8}),
        ("{'auc': <tf.Tensor: shape=(), dtype=float32, numpy=0.9>}", {"auc": 0.9}),
        ("2026-01-01 12:00:00,123-root-INFO-auc: 0.9", {"auc": 0.9}),
        ("W0000 00:00:17.1 12 a.cc:1] size: 5", {}),
    ],
)
def test_lines(line, metrics):
    assert in_line(line) == metrics


@given(
    METRICS,
    st.sampled_from(["{}: {!r}", "{}={!r}", "{} = {!r}"]),
    st.sampled_from([" - ", ", ", " | ", "\t"]),
)
def test_printed_metrics_are_read_back(metrics, form, separator):
    assert in_line(separator.join(form.format(*pair) for pair in metrics.items())) == metrics
    assert in_line(json.dumps(metrics)) == metrics


@given(
    st.lists(st.text(st.sampled_from('ab :=.e-+019{}[]",Epoch/nainf'), max_size=40) | st.text(), max_size=8)
)
def test_any_output_gives_names_and_floats(lines):
    scraper = Scraper([r"a(.*)"], "value")
    for step, _ in filter(None, map(scraper.feed, lines)):
        assert math.isfinite(step)
    assert all(name and type(value) is float for name, value in scraper.metrics.items())


def test_epochs_become_steps_and_the_last_value_counts():
    scraper = Scraper([], "value")
    lines = [
        "Epoch 1/2",
        "4/4 - 0s - loss: 3",
        "Epoch 2/2",
        "4/4 - 0s - loss: 2",
        "1/1 - 0s - loss: 1",
        "epoch 7 f1=1",
    ]
    assert list(filter(None, map(scraper.feed, lines))) == [
        (0, {"loss": 3}),
        (1, {"loss": 2}),
        (7, {"f1": 1}),
    ]
    assert scraper.metrics == {"loss": 1, "f1": 1}


@pytest.mark.parametrize("pattern", [r"is ([\d.]+)", r"is (?P<auc>\S+)", r"(\w+) is (\S+)"])
def test_a_regex_wins_over_the_usual_forms(pattern):
    scraper = Scraper([pattern], "auc")
    for line in ("auc is 0.75.", "auc: 0.1"):
        scraper.feed(line)
    assert scraper.metrics == {"auc": 0.75}


@given(st.text())
def test_a_value_arrives_as_one_word_whatever_it_holds(value):
    assert placeholders.fill(["{a}", "-a={a}{b}"], {"a": value, "b": 1}) == [value, f"-a={value}1"]


def test_other_braces_are_left_alone_and_absent_parameters_take_their_flags_along():
    words = ["{{a}}", "${HOME}", '{"k": {a}}', "{print $1}", "--m", "{m}", "--n={m}", "--a", "{a}"]
    assert placeholders.fill(words, {"a": [1, True]}) == [
        *("{a}", "${HOME}", '{"k": [1,true]}', "{print $1}", "--a", "[1,true]")
    ]


def test_an_epoch_whose_bar_a_callback_breaks_still_reports_its_validation():
    lines = [
        *("Epoch 1/2", "3/4 - 0s - loss: 9", "Epoch 1: saving model", "4/4 - 0s - loss: 3 - val_loss: 4"),
        *("Epoch 2/2", "4/4 - 0s - loss: 2", "Epoch 2: saving model", "4/4 - 0s - loss: 2 - val_loss: 3"),
        *("4/4 - 0s - loss: 1", "x: \u0131nf"),
    ]
    assert list(filter(None, map(Scraper([], "value").feed, lines))) == [
        (0, {"loss": 3, "val_loss": 4}),
        (1, {"loss": 2}),
        (1, {"loss": 2, "val_loss": 3}),
    ]


def test_a_small_negative_number_does_not_look_like_a_flag():
    assert placeholders.fill(["{a}", "{b}"], {"a": -1.5e-05, "b": 1.5e-05}) == ["-0.000015", "1.5e-05"]


def test_the_percentage_of_a_progress_bar_is_no_epoch():
    bar = "  35%|###5      | 7/20 [00:00<00:00, 61.73it/s, val_loss=1.25]"
    for title, step in (("Epoch:", None), ("Epoch 3:", 3)):
        assert Scraper([], "value").read(title + bar) == (step, {"val_loss": 1.25})
