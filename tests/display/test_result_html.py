"""A result's table in a notebook."""

from html.parser import HTMLParser
from pathlib import Path

from isorun.api.result import Result
from isorun.core.notes import Note, NoteKind
from isorun.core.records import Attempt, JobRecord, Outcome, RunStatus, Status, TrialRecord
from isorun.core.settings import Settings
from isorun.store.folders import RunFolder
from isorun.store.ledger import Header

HOSTILE = '<img src=x onerror="alert(1)">'


class _Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, text):
        self.texts.append(text)


def _page(trials, **settings):
    header = Header(Settings(**settings), {}, RunStatus.STOPPED, HOSTILE, 0, [])
    return _Page(Result(RunFolder(Path("/runs", HOSTILE)), header, trials)._repr_html_())


def _trial(number, status=Status.SUCCEEDED):
    outcome = Outcome.SUCCEEDED if status is Status.SUCCEEDED else Outcome.EXCEPTION
    attempt = Attempt(1, outcome=outcome, message=HOSTILE, remedy=HOSTILE)
    attempt.warn("odd", HOSTILE)
    job = JobRecord(None, status, {HOSTILE: number + 0.5}, attempts=[attempt])
    return TrialRecord(number, {HOSTILE: f"\x1b[31m{HOSTILE}"}, status, jobs=[job])


def test_users_text_stays_text():
    page = _page([_trial(0), _trial(1, Status.FAILED)], maximize=HOSTILE)
    assert "img" not in page.tags and page.tags.count("table") == 2
    text = "".join(page.texts)
    assert f"Failed (trial 1): exception: {HOSTILE}" in text and "\x1b" not in text


def test_a_long_search_shows_its_best_first():
    page = _page([_trial(number) for number in range(1000)], maximize=HOSTILE)
    scores = [text for text in page.texts if text.endswith(".5000")]
    assert scores[:2] == ["999.5000", "998.5000"] and len(scores) == 21
    assert "And 980 more trials: see " in page.texts


def test_a_run_with_no_trials_has_no_table():
    assert "table" not in _page([]).tags


def test_the_leaderboard_says_what_the_terminals_does():
    def trial(number, status, *losses):
        jobs = [JobRecord(fold, Status.PRUNED) for fold in range(2)]
        for job, loss in zip(jobs, losses, strict=False):
            job.status, job.metrics, job.attempts = Status.SUCCEEDED, {"loss": loss}, [Attempt(1)]
        return TrialRecord(number, {"x": number}, status, jobs=jobs)

    trials = [
        trial(0, Status.SUCCEEDED, 1, 3),
        trial(1, Status.SUCCEEDED, 1, 4),
        trial(2, Status.PRUNED, 1.5),
    ]
    settings = Settings(mode="search", worker="w:train", folds=2)
    header = Header(
        settings, {}, RunStatus.INTERRUPTED, None, 0, [Note(NoteKind.SPACE_USED_UP, "The space is used up.")]
    )
    page = _Page(Result(RunFolder(Path("/runs/s")), header, trials)._repr_html_())
    assert "(1.5000)" in page.texts
    for part in ("lead is within the spread", "used up", "isorun run w:train -p x=0", "'s', store='/runs')"):
        assert part in "".join(page.texts)
