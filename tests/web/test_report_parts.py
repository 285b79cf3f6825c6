"""The report's arithmetic: curves, slots, pauses, estimates and importance."""

import itertools
import json
import math
import random
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from isorun.core.records import Attempt, JobRecord, Outcome, Report, RunStatus, Status, TrialRecord
from isorun.core.settings import Settings
from isorun.export.curves import Curves
from isorun.policy.ranking import Summary
from isorun.results import failures
from isorun.results.leaderboard import Leaderboard, spread
from isorun.results.result import RunResult
from isorun.store.folders import RunFolder
from isorun.store.ledger import Header, LedgerWriter
from isorun.web import run_list
from isorun.web.report import curves, leaderboard, page, parameters, timeline
from isorun.web.report.view import RunView


def result_of(path, trials, reports=(), **settings):
    header = Header(Settings(worker="w.py:train", **settings), {}, RunStatus.COMPLETE, None, 1e9, [])
    with LedgerWriter(RunFolder(path).ledger) as ledger:
        ledger.put_header(header)
        for report in reports:
            ledger.add_report(report)
        ledger.commit()
    return RunResult(RunFolder(path), header, trials)


def trial_of(number, values, status=Status.SUCCEEDED, **params):
    jobs = [
        JobRecord(fold, Status.PRUNED)
        if value is None
        else JobRecord(fold, Status.SUCCEEDED, {"loss": value}, attempts=[Attempt(1, outcome="succeeded")])
        for fold, value in enumerate(values)
    ]
    return TrialRecord(number, params, status, jobs=jobs)


def laid_out(path, *attempts):
    trials = [TrialRecord(n, {}, jobs=[JobRecord(None, attempts=[each])]) for n, each in enumerate(attempts)]
    return timeline.lay_out(failures.cases(result_of(path, trials)))


def ran(start, seconds, outcome=Outcome.SUCCEEDED, host="a"):
    return Attempt(1, "token", outcome, host=host, started=1e9 + start, seconds=seconds)


def curve_of(*reports):
    return Curves(Report(0, None, a, step, {"m": value}, 0) for a, step, value in reports)[0]["m"][0]


def test_a_retry_replaces_the_curve_from_its_first_step():
    assert curve_of((1, 0, 9), (1, 1, 8), (1, 2, 7), (1, 3, 6), (2, 2, 5)) == ([0, 1, 2], [9, 8, 5])


def test_a_second_fit_continues_the_curve():
    assert curve_of((1, 0, 9), (1, 1, 8), (1, 0, 7), (1, 1, 6)) == ([0, 1, 2, 3], [9, 8, 7, 6])


@given(st.lists(st.integers(0, 1 << 40), min_size=1, max_size=60), st.integers(curves.MIN_POINTS, 20))
def test_thinning_keeps_a_curves_ends_and_the_memory_peak(values, limit):
    line = curves.thinned((list(range(len(values))), values), limit)
    assert len(line["y"]) <= limit
    assert (line["y"][0], line["y"][-1]) == (curves.short(values[0]), curves.short(values[-1]))
    kept = curves.peaks([[age, size] for age, size in enumerate(values)], limit)
    assert len(kept) <= limit and kept == sorted(kept)
    assert max(size for _, size in kept) == max(values)


def test_slots_are_reused_and_idle_time_is_counted(tmp_path):
    times = laid_out(tmp_path, ran(0, 4), ran(0, 2), ran(3, 2), ran(8, 2))
    assert [span.slot for span in times.spans] == [0, 1, 1, 0]
    assert (times.slots, times.length, times.busy, times.pauses) == (["slot 1", "slot 2"], 10, 0.5, [])


def test_each_host_has_its_own_slots(tmp_path):
    times = laid_out(tmp_path, ran(0, 1, host="b"), ran(2, 1), ran(2, 1))
    assert [times.slots[span.slot] for span in times.spans] == ["b 1", "a 1", "a 2"]


def test_the_clock_skips_the_time_until_a_resume(tmp_path):
    times = laid_out(tmp_path, ran(0, 5, Outcome.INTERRUPTED), ran(25, 5), ran(32, 1), ran(9033, 2))
    assert times.pauses == [(5, 20), (13, 9000)]
    assert [span.start for span in times.spans] == [0, 5, 12, 13]


def test_giving_way_for_memory_is_no_pause(tmp_path):
    evicted = ran(0, 1, Outcome.INTERRUPTED)
    evicted.message = "stopped to free memory for older jobs"
    assert laid_out(tmp_path, evicted, ran(0, 5), ran(5.1, 5)).pauses == []


def test_a_killed_attempt_does_not_run_until_now(tmp_path):
    assert laid_out(tmp_path, ran(0, None, Outcome.INTERRUPTED)).length == 0
    folder = tmp_path / "attempts/trial-0/job.1"
    folder.mkdir(parents=True)
    (folder / "result.json").write_text('{"token": "token", "seconds": 7}')
    assert laid_out(tmp_path, ran(0, None, Outcome.INTERRUPTED)).length == 7
    assert laid_out(tmp_path, ran(time.time() - 1e9 - 50, None, None)).length >= 50


def test_a_pruned_trial_gets_no_credit_for_an_easy_fold(tmp_path):
    trials = [trial_of(0, [1, 3]), trial_of(1, [2, 4]), trial_of(2, [5, None], Status.PRUNED)]
    board = Leaderboard(result_of(tmp_path, trials, folds=2))
    assert (board.scores, board.estimates) == ({0: 2, 1: 3}, {2: 6})
    rows = leaderboard.leaderboard_table(board, [])["rows"]
    assert [[cell[1] for cell in row[3:5]] for row in rows] == [["s5", "s5"], ["s1", "s1"], ["s1", "muted"]]
    assert rows[2][2] == ("(5)", "partial", 5)


def test_importance_finds_what_matters_despite_a_wild_score():
    draw = random.Random(0)
    trials = [{"noise": draw.random(), "lr": draw.random(), "act": draw.choice("abc")} for _ in range(100)]
    scores = {n: abs(p["lr"] - 0.5) + 0.1 * (p["act"] == "b") for n, p in enumerate(trials)} | {0: 1e30}
    shares = parameters.importance(parameters.axes(trials, {}), scores)
    assert list(shares) == ["lr", "act", "noise"]
    assert shares["lr"] > 0.7 and shares["noise"] < 0.05 and sum(shares.values()) == pytest.approx(1)


def test_importance_says_nothing_where_the_trials_cannot_tell():
    trials = [dict(zip("abc", values, strict=True)) for values in itertools.product([0, 1], repeat=3)]
    axes = parameters.axes(trials, {})
    assert parameters.importance(axes, dict.fromkeys(range(8), 1.0)) == {}
    assert parameters.importance(axes, {0: 1, 7: 2}) == {}
    assert list(parameters.importance(axes, {0: 1, 1: 2, 2: 5, 3: 6})) == ["b", "c"]


@pytest.mark.parametrize("direction", ["minimize", "maximize"])
def test_a_parameter_that_makes_trials_fail_is_important(tmp_path, direction):
    draw = random.Random(0)
    trials = [trial_of(n, [draw.random()], noise=draw.random(), wide=n % 2 == 1) for n in range(40)]
    for trial in trials[1::2]:
        trial.status, trial.jobs = Status.FAILED, [JobRecord(0, Status.FAILED)]
    found = RunView(result_of(tmp_path, trials, folds=1, **{direction: "loss"})).importance()
    assert found["shares"][0][0] == "wide" and found["shares"][0][1] > 0.7
    assert "The 20 that failed rank last" in found["note"]


@pytest.mark.parametrize(
    ("mean", "std", "text"),
    [
        (10, 0, "10 ± 0"),
        (0.3, 5e-17, "0.3000 ± 0"),
        (1702.1, 116.569, "1702.1 ± 116.6"),
        (10, 0.5, "10 ± 0.5"),
        (0.915, 0.01, "0.9150 ± 0.0100"),
    ],
)
def test_a_spread_has_no_idle_digits(mean, std, text):
    assert spread(Summary(mean, std, 3)) == text


def test_long_values_that_differ_do_not_look_alike(tmp_path):
    paths = [f"/data/{'deep/' * 20}{name}.csv" for name in "ab"]
    trials = [trial_of(n, [n], path=path) for n, path in enumerate([*paths, "short"])]
    view = RunView(result_of(tmp_path, trials, folds=1))
    assert view.axes[0].labels == ["…deep/deep/a.csv", "…deep/deep/b.csv", "short"]
    assert [row[4][0][-5:] for row in view.every_trial()["table"]["rows"]] == ["a.csv", "b.csv", "short"]


def test_values_of_any_kind_get_an_axis():
    trials = [
        {"same": 1, "mixed": value, "n": n} for n, value in zip([64, 8, 8], [None, [1], True], strict=True)
    ]
    mixed, n = parameters.axes([*trials, {"same": 1}], {})
    assert (mixed.labels, mixed.positions) == (["[1]", "null", "true"], [1, 0, 2, None])
    assert (n.labels, n.positions) == (["8", "64"], [1, 0, 0, None])


def test_a_run_that_waited_in_the_queue_started_with_its_first_job(tmp_path, monkeypatch):
    monkeypatch.setattr(run_list, "run_url", str)
    jobs = [JobRecord(fold, attempts=[ran(days * 86400, 1)]) for fold, days in enumerate((3, 2))]
    result = result_of(tmp_path, [TrialRecord(0, {}, jobs=jobs)], folds=2)
    day = time.strftime("%Y-%m-%d", time.localtime(1e9 + 2 * 86400))
    assert f"started {day}" in page.render(result)
    assert run_list._cells(result)["started"][0].startswith(day)


def data_of(html):
    return json.loads(html.partition('id="data">')[2].partition("</script>")[0])


def test_a_run_with_no_trial_or_no_finite_score_still_has_a_page(tmp_path):
    assert "No trial has started" in page.render(result_of(tmp_path, []))
    trials = [trial_of(0, [math.nan, 1], x="\ud800"), trial_of(1, [math.inf, 1], x=10**400)]
    page.write(result_of(tmp_path, trials, folds=2), tmp_path / "r.html")
    assert "No trial has a finite loss" in (tmp_path / "r.html").read_text()


def test_a_large_run_is_cut_down_but_keeps_the_chosen_trial_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "STATIC_ROWS", 20)
    monkeypatch.setattr("isorun.web.report.page._CURVE_POINTS", 300)
    trials = [trial_of(number, [number], x=number) for number in range(30)]
    reports = [Report(trial, 0, 1, step, {"loss": step}, 0) for trial in range(30) for step in range(50)]
    html = page.render(result_of(tmp_path, trials, reports, folds=1), trial=29)
    assert html.count('<td class="pinned') == 20 and "The first 20 of 30 trials" in html
    assert len(data_of(html)["table"]["rows"]) == 30
    assert [len(data_of(html)["curves"][str(n)][0][0]["y"]) for n in (0, 15, 29)] == [50, 10, 50]
