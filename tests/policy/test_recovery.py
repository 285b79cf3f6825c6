import pytest
from hypothesis import given
from hypothesis import strategies as st

from isorun.core.records import Attempt, Outcome, Terms
from isorun.core.settings import Settings
from isorun.policy.failure_limit import FailureLimit
from isorun.policy.recovery import GiveUp, decide


def course(evidence, requested=64, **settings):
    """Fail a job as `evidence` says until recovery gives up: each attempt's terms, and the remedy."""
    attempts, terms, seen = [], Terms(), []
    while len(attempts) < 100:
        seen.append(terms)
        size = requested and (terms.batch_size or requested)
        facts = {"outcome": Outcome.DEVICE_OOM, "batch_size": size, **evidence(len(attempts), terms)}
        attempts.append(Attempt(len(attempts) + 1, **facts))
        decision = decide(attempts, terms, Settings(**settings))
        if isinstance(decision, GiveUp):
            return [(each.alone, each.batch_size) for each in seen], decision.remedy
        terms = decision.terms
    raise AssertionError("recovery never gives up")


def test_a_job_first_runs_alone_and_only_then_halves_its_batch():
    terms, remedy = course(lambda _, terms: {"had_company": not terms.alone}, min_batch_size=10)
    assert terms == [(False, None), (True, None), (True, 32), (True, 16), (True, 10)]
    assert "--min-batch-size" in remedy


def test_company_is_no_excuse_for_passing_the_jobs_own_cap():
    terms, remedy = course(lambda *_: {"had_company": True, "over_cap": True}, requested=4)
    assert terms == [(False, None), (False, 2), (False, 1)]
    assert "The batch is not the cause" in remedy and "--max-memory" in remedy


def test_no_back_off_without_consent():
    assert course(lambda *_: {}, requested=None)[0] == [(False, None)]
    assert course(lambda *_: {}, no_backoff=True)[0] == [(False, None)]


def test_an_allocation_that_ignores_the_batch_ends_the_search():
    terms, remedy = course(lambda *_: {"allocation": "allocate 8 GiB"}, requested=4096)
    assert len(terms) == 3 and "The batch is not the cause" in remedy


def test_a_leak_keeps_its_batch_for_as_long_as_it_advances():
    steps = [3, 7, 11, 11]
    terms, _ = course(lambda n, _: {"checkpointed": n < 4, "last_step": steps[min(n, 3)]}, requested=2)
    assert terms == [(False, None)] * 4 + [(False, 1)]


@pytest.mark.parametrize("outcome", ["device_lost", "lost", "killed"])
def test_transient_endings_are_retried_with_a_growing_delay(outcome):
    attempts = [Attempt(number, outcome=outcome) for number in (1, 2, 3)]
    decisions = [decide(attempts[:count], Terms(), Settings()) for count in (1, 2, 3)]
    assert [decision.delay for decision in decisions[:2]] == [2, 4]
    assert isinstance(decisions[2], GiveUp)


@pytest.mark.parametrize("outcome", ["exception", "crash", "timeout", "no_result", "diverged"])
def test_other_endings_are_retried_only_when_asked(outcome):
    assert len(course(lambda *_: {"outcome": outcome})[0]) == 1
    assert len(course(lambda *_: {"outcome": outcome}, retry_on=[outcome])[0]) == 3


FAILURES = [outcome for outcome in Outcome if outcome not in ("succeeded", "pruned", "interrupted")]
EVIDENCE = st.fixed_dictionaries(
    {
        "outcome": st.sampled_from(FAILURES),
        "had_company": st.booleans(),
        "over_cap": st.booleans(),
        "checkpointed": st.booleans(),
        "last_step": st.none() | st.integers(0, 9),
    }
)


@given(st.lists(EVIDENCE, min_size=1, max_size=12), st.integers(1, 4096), st.integers(1, 64))
def test_recovery_always_ends_and_respects_the_least_batch(script, requested, least):
    terms, _ = course(lambda n, _: script[n % len(script)], requested, min_batch_size=least)
    assert all(least <= size < requested for _, size in terms if size)


def failures_until_stop(limit, outcome, trial=lambda n: n, trials=1000, **facts):
    attempt = Attempt(1, outcome=outcome, **facts)
    return next((n + 1 for n in range(100) if limit.failed(trial(n), attempt, trials)), None)


def test_a_general_fault_stops_a_run_after_a_few_jobs():
    assert failures_until_stop(FailureLimit(None, False), "exception") == 6
    assert failures_until_stop(FailureLimit(None, False), "exception", fatal=True) == 3
    assert failures_until_stop(FailureLimit(None, True), "exception") == 12
    assert failures_until_stop(FailureLimit(None, False), "exception", lambda _: 0, trials=1) == 6
    assert failures_until_stop(FailureLimit(2, True), "diverged") == 2


def test_what_is_no_general_fault():
    assert failures_until_stop(FailureLimit(None, False), "host_oom") is None
    assert failures_until_stop(FailureLimit(2, False), "device_oom") is None
    assert failures_until_stop(FailureLimit(None, True), "diverged") is None
    assert failures_until_stop(FailureLimit(None, False), "exception", lambda _: 0) is None
    assert failures_until_stop(FailureLimit(0, False), "exception") is None


def test_a_leak_with_no_checkpoint_is_not_halved_to_the_end():
    leak = {"last_step": 31, "warnings": [{"kind": "memory_growth", "message": "grows"}]}
    terms, remedy = course(lambda *_: leak)
    assert terms == [(False, None), (False, 32)] and "job.callbacks()" in remedy


@pytest.mark.parametrize("proven", [True, False])
def test_pruned_jobs_end_a_streak_of_failures_once_a_job_has_succeeded(proven):
    limit, reasons = FailureLimit(None, proven), []
    for trial in range(30):
        reasons.append(limit.failed(trial, Attempt(1, outcome="exception"), 100))
        limit.pruned()
    assert any(reasons) != proven
