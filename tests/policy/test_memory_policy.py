"""LeakDetector, admission, the pace of checkpoints, and the container's limits."""

import random

import pytest

from isorun.core.records import Capacity, JobKey
from isorun.diagnose.probe_plan import next_size
from isorun.job.frameworks.keras.checkpoint_interval import CheckpointInterval
from isorun.policy.leaks import LeakDetector
from isorun.policy.memory_admission import MemoryAdmission
from isorun.system.cgroup import Cgroup

MIB = 1 << 20


def grown(sizes):
    growth = LeakDetector()
    for epoch, size in enumerate(sizes):
        growth.add(epoch, int(size * MIB))
    return growth


def test_a_leak_is_given_its_rate_and_its_end():
    growth = grown(500 + 31 * epoch for epoch in range(12))
    assert growth.warning(1709 * MIB) == "memory grows 31 MiB per epoch, and reaches the limit near epoch 40"
    assert growth.urgent(None)


def test_growth_that_is_a_million_rounds_from_the_limit_is_no_leak():
    growth = LeakDetector()
    for step in range(0, 4000, 10):
        growth.add(step, 300 * MIB + step * 20_000)
    assert growth.warning(24_000 * MIB) is None and not growth.urgent(24_000 * MIB)
    assert "per epoch" in growth.warning(1000 * MIB)


NOISE = random.Random(0)
LEAKS = {
    "noisy": [500 + 20 * epoch + NOISE.uniform(-4, 4) for epoch in range(30)],
    "slow": [500 + 0.1 * step for step in range(3000)],
    "in jumps": [500 + 64 * (epoch // 4) for epoch in range(100)],
    "late": [500 + 30 * max(0, epoch - 200) for epoch in range(210)],
}
HEALTHY = {
    "flat": [500 + NOISE.uniform(-15, 15) for _ in range(300)],
    "warm-up": [500 + 30 * min(epoch, 4) for epoch in range(300)],
    "fading": [900 - 400 * 0.5**epoch for epoch in range(300)],
    "one jump": [500 + 400 * (epoch > 20) for epoch in range(300)],
    "sawtooth": [500 + 10 * (epoch % 6) for epoch in range(300)],
}


@pytest.mark.parametrize("name", LEAKS)
def test_leaks_are_flagged(name):
    assert grown(LEAKS[name]).warning(None)


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_jobs_are_not_flagged_whenever_they_end(name):
    flagged = [count for count in range(7, 300) if grown(HEALTHY[name][:count]).warning(4096 * MIB)]
    assert not flagged


@pytest.mark.parametrize("sizes", [[400, 500], [360, 430, 500]])
def test_a_fast_leak_is_flagged_in_its_few_epochs_only_near_the_limit(sizes):
    assert grown(sizes).urgent(550 * MIB)
    assert not grown(sizes).warning(4096 * MIB)


def job(trial, fold=0):
    return JobKey("run", trial, fold)


def admission_after(*endings, budget=None):
    admission = MemoryAdmission(budget)
    for key, peak, finished in endings:
        admission.started(key)
        admission.ended(key, peak, finished)
    return admission


def test_a_job_that_has_just_started_counts_at_its_expected_peak():
    admission, machine = admission_after((job(0), 40, True)), Capacity(None, 100, 100)
    admission.started(job(1))
    assert admission.fits(job(2), machine)
    admission.started(job(2))
    assert not admission.fits(job(3), machine)


def test_an_evicted_job_is_not_taken_for_a_small_one():
    admission = admission_after((job(0), 60, True), (job(1), 5, False), budget=100)
    admission.started(job(2))
    assert not admission.fits(job(1), Capacity())


def test_an_oversized_trial_holds_back_only_itself_and_only_until_it_fits():
    admission = admission_after((job(0), 10, True), (job(1), 95, False), budget=100)
    admission.started(job(2))
    assert admission.fits(job(3), Capacity()) and not admission.fits(job(1), Capacity())
    admission.started(job(1))
    admission.ended(job(1), 30, True)
    assert admission.fits(job(1, 1), Capacity())


def saves(epochs, seconds, cost, memory=lambda _: 500, cap=None):
    pace, now, saved, extent = (
        CheckpointInterval(0, 300 * MIB, cap and cap * MIB),
        0,
        [],
        (int(cost * 200e6), 0),
    )
    for epoch in range(epochs):
        now += seconds
        if pace.due(now, memory(epoch) * MIB, *extent):
            pace.saved(cost, memory(epoch) * MIB, *extent)
            now += cost
            saved.append(epoch)
    return saved


def test_checkpoints_take_a_twentieth_of_the_time_at_most():
    assert saves(5, seconds=0.4, cost=0.002) == [0, 1, 2, 3, 4]
    assert saves(5, seconds=0.4, cost=1) == []
    assert len(saves(1000, seconds=1, cost=2)) in (25, 26)


def test_growing_memory_forces_checkpoints_up_to_the_last_epoch_that_fits():
    saved = saves(40, seconds=0.01, cost=5, memory=lambda epoch: 600 + 10 * epoch, cap=1000)
    assert saved[-1] == 39 and len(saved) < 20
    assert saves(10, seconds=0.01, cost=5, memory=lambda epoch: 500 + 50 * epoch) == list(range(1, 10))


@pytest.mark.parametrize("largest", [0, 1, 7, 32, 33, 1000, 5000])
def test_a_probe_closes_in_on_the_largest_batch(largest):
    size, fits, fails = 32, None, None
    while size:
        fits, fails = (size, fails) if size <= largest else (fits, size)
        size = next_size(fits, fails, 1, 4096)
    assert 0.94 * min(largest, 4096) <= (fits or 0) <= min(largest, 4096)


def container(root, membership, files):
    for name, text in {
        "proc/self/cgroup": membership,
        **{f"sys/fs/cgroup/{k}": v for k, v in files.items()},
    }.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    group = Cgroup(root)
    return group.memory_limit(), group.memory_free(), group.cores(), group.oom_kills()


def test_cgroup_v2_with_the_limits_on_an_ancestor(tmp_path):
    files = {
        "pod/memory.max": 1000,
        "pod/memory.current": 700,
        "pod/memory.stat": "anon 400\nactive_file 100\ninactive_file 150",
        "pod/cpu.max": "250000 100000",
        "pod/job/memory.max": "max",
        "pod/job/cpu.max": "max 100000",
        "pod/job/memory.events": "max 9\noom 3\noom_kill 2",
    }
    assert container(tmp_path, "0::/pod/job", files) == (1000, 550, 3, 2)
    assert container(tmp_path, "0::/pod/job", {"pod/job/memory.high": 300})[:2] == (300, 300)


def test_cgroup_v1_in_a_container_that_sees_only_its_own_group(tmp_path):
    files = {
        "memory/memory.limit_in_bytes": 9223372036854771712,
        "memory/memory.usage_in_bytes": 900,
        "memory/memory.stat": "inactive_file 1\ntotal_inactive_file 200\nhierarchical_memory_limit 1000",
        "memory/memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 4",
        "cpu/cpu.cfs_quota_us": 20000,
        "cpu/cpu.cfs_period_us": 100000,
    }
    membership = "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n0::/"
    assert container(tmp_path, membership, files) == (1000, 300, 1, 4)


def test_no_limits(tmp_path):
    files = {"memory/memory.limit_in_bytes": 9223372036854771712, "cpu/cpu.cfs_quota_us": -1}
    assert container(tmp_path, "4:memory:/\n1:cpu:/", files) == (None, None, None, 0)
    assert Cgroup(tmp_path / "nowhere").memory_limit() is None
