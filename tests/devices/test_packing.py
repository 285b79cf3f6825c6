from hypothesis import given
from hypothesis import strategies as st

from isorun.core.hardware import CONTEXT_ALLOWANCE, GIB, Claim, Device, GpuProcess, Reading
from isorun.core.records import Attempt, Capacity, JobKey, Outcome, Terms
from isorun.core.settings import Settings
from isorun.devices import packing, reclaim
from isorun.devices.packing import DeviceState, Need
from isorun.devices.shares import Shares
from isorun.policy import recovery
from isorun.policy.scheduler import Request, Scheduler, Start

CARD = Device("a", "GPU 0", total=16 * GIB)
SIZES = st.lists(st.sampled_from([4, 8, 16, 24, 80]), min_size=1, max_size=4)
WISHES = st.tuples(st.integers(1, 3), st.none() | st.integers(1, 200), st.booleans())


def cards_of(sizes):
    return [Device(str(n), f"GPU {n}", total=size * GIB) for n, size in enumerate(sizes)]


@given(SIZES, st.lists(WISHES, max_size=20), st.randoms(use_true_random=False))
def test_reservations_never_exceed_a_card_and_every_job_starts_in_turn(sizes, wishes, chance):
    devices, scheduler, needs, held, order = cards_of(sizes), Scheduler(), [], {}, []
    for number, (count, memory, whole) in enumerate(wishes):
        settings = Settings(gpus=min(count, len(devices)), gpu_memory=memory and memory * GIB // 2)
        needs.append(Shares(settings, devices).need(0, Terms(whole_gpu=whole)))
        scheduler.submit(Request(JobKey("run", number, None), 0))

    def on(card):
        return [claim for claim in held.values() if card.id in claim.cards]

    def reserve(job):
        need = needs[job.trial]
        chosen = packing.choose(
            need, [packing.state_of(card, Reading(GIB // 2), on(card)) for card in devices]
        )
        if chosen:
            assert len({place.device for place in chosen}) == need.devices
            assert all(place.device.total >= (need.memory or 0) for place in chosen)
            shares = {place.device.id: packing.reservation(need, place.device) for place in chosen}
            held[job] = Claim(1, shares, {place.device.id: place.outside for place in chosen})
        return bool(chosen)

    while scheduler.load:
        order += scheduler.step(Capacity(), 0, reserve)
        for card in devices:
            shares = [claim.cards[card.id] for claim in on(card)]
            assert shares == [None] or sum(shares) + GIB // 2 <= card.total
        job = chance.choice(list(held))
        del held[job]
        scheduler.ended(job, None, finished=True)
    assert order == [Start(JobKey("run", number, None)) for number in range(len(wishes))]


def test_jobs_at_once():
    assert packing.at_once(Need(), cards_of([8, 8, 8])) == 3
    assert packing.at_once(Need(2), cards_of([8, 8, 8])) == 1
    assert packing.at_once(Need(1, 6 * GIB, False), cards_of([4, 8, 24])) == 4
    assert packing.at_once(Need(2, 6 * GIB, False), cards_of([8, 80])) == 1


def test_outside_memory_is_what_no_claim_explains():
    claim = Claim(10, {"a": 6 * GIB}, {"a": GIB})
    ours, theirs = GpuProcess(12, 2 * GIB, frozenset({11, 10, 1})), GpuProcess(20, 3 * GIB, frozenset({1}))
    assert packing.state_of(CARD, Reading(6 * GIB, (ours, theirs)), [claim]).outside == 4 * GIB
    # In a container: what was there before, or what exceeds the reservations.
    for used, outside in [(0.5, 0.5), (6, 1), (10, 4)]:
        assert packing.state_of(CARD, Reading(int(used * GIB)), [claim]).outside == outside * GIB


def test_the_memory_of_the_process_that_calls_isorun_is_outside():
    notebook = GpuProcess(10, 9 * GIB, frozenset({1}))
    place = packing.state_of(CARD, Reading(9 * GIB, (notebook,)), [Claim(10, {"a": GIB}, {})])
    assert place.outside == 9 * GIB


def test_what_a_whole_card_puts_up_with():
    def fits(outside, **wish):
        return packing.fits(Need(**wish), DeviceState(CARD, outside * GIB))

    assert [fits(1), fits(7), fits(9)] == [True, True, False]
    assert [fits(1, clear=True), fits(7, clear=True)] == [True, False]
    assert not packing.fits(Need(), DeviceState(CARD._replace(shareable=False), occupied=True))


def test_a_job_that_waits_for_an_outsider_holds_no_card_back():
    busy, taken = DeviceState(CARD, 12 * GIB), DeviceState(CARD._replace(id="b"), 0, (None,))
    assert packing.queued_for(Need(2), [busy, taken]) == []
    assert packing.queued_for(Need(1), [busy, taken]) == [taken.device]


def test_a_share_is_crowded_only_when_outsiders_eat_into_the_reservations():
    share = (4 * GIB + CONTEXT_ALLOWANCE,)
    assert not packing.crowded(DeviceState(CARD, 8 * GIB, share))
    assert packing.crowded(DeviceState(CARD, 13 * GIB, share))


def test_auto_follows_a_trials_own_peak_and_else_the_largest_recent_one():
    shares = Shares(Settings(gpu_memory="auto"), [CARD])
    shares.learn(0, Terms(), Attempt(1, outcome=Outcome.SUCCEEDED))
    shares.learn(0, Terms(), Attempt(1, outcome=Outcome.EXCEPTION, peak_device_memory=GIB))
    assert shares.need(0, Terms()).whole
    for trial, peak in enumerate([GIB, 4 * GIB]):
        shares.learn(trial, Terms(), Attempt(1, outcome=Outcome.SUCCEEDED, peak_device_memory=peak))
    assert [shares.need(trial, Terms()).memory / GIB for trial in range(3)] == [1.25, 5, 5]


def test_an_outsider_that_always_comes_back_does_not_keep_a_job_for_ever():
    attempts, terms = [], Terms()
    while terms.batch_size is None:
        crowded = {"gpus": ["a"], "crowded_by": "process 1", "batch_size": 8}
        attempts.append(Attempt(len(attempts) + 1, outcome=Outcome.DEVICE_OOM, **crowded))
        terms = recovery.decide(attempts, terms, Settings()).terms
    assert (len(attempts), terms.batch_size) == (6, 4)


def test_a_newcomer_with_a_name_is_not_taken_for_late_memory():
    newcomer = Reading(5 * GIB, (GpuProcess(20, 4 * GIB),))
    assert reclaim.unreleased(GIB, newcomer, 0) == 0
    assert reclaim.unreleased(GIB, Reading(5 * GIB), 0) == 4 * GIB
    assert reclaim.unreleased(GIB, Reading(5 * GIB), 4 * GIB) == 0
    assert reclaim.unreleased(GIB, Reading(), 0) == 0


def test_idleness_takes_a_lasting_idle_gpu_and_a_busy_cpu():
    def warns(samples):
        idleness = reclaim.Idleness()
        return any(idleness.add(*sample) or idleness.warning() for sample in samples)

    assert warns([(5, 1.0)] * 12)
    assert not warns([(0, 1.0)] * 8 + [(95, 1.0)] * 30)
    assert not warns([(5, 0.2)] * 30)
