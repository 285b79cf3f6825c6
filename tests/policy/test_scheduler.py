from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from isorun.core.records import Capacity, JobKey
from isorun.policy.scheduler import Evict, Request, Scheduler, Start

GIB = 1 << 30
JOBS = st.lists(
    st.tuples(st.sampled_from([1, 2, 3, 7]), st.booleans(), st.sampled_from([0, 0, 5]), st.integers(1, 9)),
    max_size=25,
)


def key(number):
    return JobKey("run", number, None)


@given(JOBS, st.none() | st.integers(1, 4), st.randoms(use_true_random=False))
def test_capacity_holds_each_attempt_ends_once_and_every_run_ends(jobs, slots, chance):
    scheduler = Scheduler()
    requests = {
        key(n): Request(key(n), 1 / share, alone, due) for n, (share, alone, due, _) in enumerate(jobs)
    }
    needs = {key(n): job[3] * GIB for n, job in enumerate(jobs)}
    unproposed, running, evicted = list(requests), {}, set()
    starts, ends, finished = Counter(), Counter(), []
    for now in range(1, 5000):
        capacity = Capacity(slots, 10 * GIB - sum(running.values()), 10 * GIB)
        while unproposed and scheduler.has_capacity(requests[unproposed[0]].share, capacity):
            scheduler.submit(requests[unproposed.pop(0)])
        for command in scheduler.step(capacity, now):
            if isinstance(command, Start):
                assert command.job not in running and now >= requests[command.job].not_before
                running[command.job] = 0
                starts[command.job] += 1
            else:
                assert command == Evict(list(running)[-1]) and len(running) > 1
                evicted.add(command.job)
        assert sum(requests[job].share for job in running) <= 1 + 1e-6
        assert len(running) <= (slots or len(jobs))
        assert len(running) == 1 or not any(requests[job].alone for job in running)
        if not (unproposed or scheduler.load):
            break
        if running:
            job = chance.choice(list(running))
            if job not in evicted and not running[job]:
                running[job] = needs[job]
                scheduler.used(job, needs[job])
                continue
            scheduler.ended(job, running.pop(job), finished=job not in evicted)
            ends[job] += 1
            if job in evicted:
                evicted.remove(job)
                scheduler.submit(requests[job]._replace(urgent=True))
            else:
                finished.append(job)
    assert sorted(finished) == sorted(requests)
    assert starts == ends


def test_nothing_passes_a_job_that_waits_to_run_alone():
    scheduler = Scheduler()
    for number, alone in enumerate([False, True, False]):
        scheduler.submit(Request(key(number), 0.25, alone))
    for number in range(3):
        assert scheduler.step(Capacity(), 0) == [Start(key(number))]
        assert scheduler.ended(key(number), None, finished=True) is False


def test_a_job_knows_that_it_had_company_which_came_and_went():
    scheduler = Scheduler()
    for number in range(2):
        scheduler.submit(Request(key(number), 0.5))
        scheduler.step(Capacity(), 0)
    assert scheduler.ended(key(1), None, finished=True) is True
    assert scheduler.ended(key(0), None, finished=True) is True


def test_withdrawn_jobs_never_start():
    scheduler = Scheduler()
    for number, due in enumerate([0, 9, 0]):
        scheduler.submit(Request(JobKey("run", number // 2, number), 0.25, not_before=due))
    scheduler.withdraw("run", trial=0)
    assert scheduler.step(Capacity(), 10) == [Start(JobKey("run", 1, 2))]
    assert scheduler.load == 1
