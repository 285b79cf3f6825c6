"""Real children on stand-in cards: placement, packing and reclaim."""

import json
import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest
from gpus import CONTAINERS, GIB, ONE_CARD, TWO_CARDS, Machine
from harness import COMMAND, jobs_of, outcomes_of, wait_for, warnings_of

from isorun.core.hardware import CONTEXT_ALLOWANCE

# Each job allocates only once all of its round have started, when every card still looks empty.
LATE = """
from helpers import *

def train(job):
    party, size = job.params["party"], int(job.params["size"] * GIB)
    note("+", gpus())
    until(lambda: sum(line[0] == "+" for line in notes()) >= (job.fold // party + 1) * party)
    for card in driver.mine():
        driver.allocate(size, card)
    be_seen()
    note("-", gpus())
"""
GATED = """
from helpers import *

def train(job):
    before = driver.used(driver.mine()[0])
    driver.allocate(job.params.get("size", 1) * GIB)
    note("+", gpus(), job.params.get("who", ""))
    until(Path(job.params.get("gate", ".")).exists)
    be_seen()
    note("-", gpus())
    return {"before": before}
"""


def most_at_once(project):
    running, most = {}, {}
    for sign, cards, *_ in map(str.split, project.lines("notes.txt")):
        for card in cards.split(","):
            running[card] = running.get(card, 0) + (1 if sign == "+" else -1)
            most[card] = max(most.get(card, 0), running[card])
    return most


def attempts_of(result):
    return [attempt for job in jobs_of(result) for attempt in job["attempts"]]


@pytest.fixture
def commands(project):
    """Starts further isorun commands, each with its own log, and ends any that a failed test leaves."""
    with ExitStack() as stack:

        def start(name, *arguments):
            log = stack.enter_context(open(project.path / f"{name}.log", "w"))
            command = [*COMMAND, "run", "gated.py", "--name", name, "-p", f"who={name}", *map(str, arguments)]
            process = subprocess.Popen(command, cwd=project.path, env=project.env, stdout=log, stderr=log)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        project.write("gated.py", GATED)
        yield start


def test_each_job_gets_a_card_of_its_own_and_its_peak_is_recorded(project):
    Machine(project)
    project.write("late.py", LATE)
    done = project.isorun("run", "late.py", "--json", "--folds=4", "--jobs=4", "-pparty=2", "-psize=15")
    assert most_at_once(project) == {"GPU-aaaa": 1, "GPU-bbbb": 1}
    assert "up to 2 at once" in done.stderr and "Fewer than --jobs 4" in done.stderr
    for attempt in attempts_of(json.loads(done.stdout)):
        assert (attempt["outcome"], attempt["device"]) == ("succeeded", "gpu")
        assert (attempt["peak_device_memory"], attempt["gpu_memory"]) == (15 * GIB, None)
    assert not list((project.path / "locks").iterdir())


@pytest.mark.parametrize("processes", ["all", *CONTAINERS])
@pytest.mark.slow
def test_packed_jobs_that_allocate_late_never_exceed_a_card(project, processes):
    Machine(project, processes=processes)
    project.write("late.py", LATE)
    flags = ("--folds=8", "--jobs=8", "--gpu-memory=5G", "-pparty=4", "-psize=5.5")
    attempts = attempts_of(project.json("run", "late.py", *flags))
    # Three caps would fit, but not with their contexts.
    assert most_at_once(project) == {"GPU-aaaa": 2, "GPU-bbbb": 2}
    assert 2 * (5 * GIB + CONTEXT_ALLOWANCE) <= 16 * GIB < 3 * (5 * GIB + CONTEXT_ALLOWANCE)
    assert [(each["outcome"], each["gpu_memory"]) for each in attempts] == [("succeeded", 5 * GIB)] * 8
    assert {each["peak_device_memory"] for each in attempts} == {5.5 * GIB if processes == "all" else None}


def test_auto_measures_on_a_whole_card_and_then_packs(project):
    Machine(project, ONE_CARD)
    project.write("late.py", LATE.replace("(job.fold // party + 1) * party", "(4 if job.fold else 1)"))
    flags = ("--folds=4", "--jobs=4", "--gpu-memory=auto", "-pparty=3", "-psize=2")
    attempts = attempts_of(project.json("run", "late.py", *flags))
    assert [attempt["gpu_memory"] for attempt in attempts] == [None, *[2.5 * GIB] * 3]
    assert most_at_once(project) == {"GPU-aaaa": 3}


def test_a_job_gets_several_cards_out_of_those_that_are_visible(project):
    Machine(project, [*TWO_CARDS, {"uuid": "GPU-cccc", "total": 16 * GIB}])
    project.env["CUDA_VISIBLE_DEVICES"] = "2,GPU-aa"
    project.write("late.py", LATE)
    result = project.json("run", "late.py", "--folds=2", "--jobs=2", "--gpus=2", "-pparty=1", "-psize=1")
    assert [attempt["gpus"] for attempt in attempts_of(result)] == [["GPU-cccc", "GPU-aaaa"]] * 2
    assert most_at_once(project) == {"GPU-aaaa": 1, "GPU-cccc": 1}


def test_twenty_card_filling_jobs_each_find_the_card_empty(project):
    Machine(project, ONE_CARD, constants={"isorun.supervisor.device_placement.POLL": 0.02})
    project.write("gated.py", GATED)
    jobs = jobs_of(project.json("run", "gated.py", "--folds=20", "--jobs=2", "-psize=15"))
    assert [(outcomes_of(job), job["metrics"]["before"]) for job in jobs] == [(["succeeded"], 200 << 20)] * 20


@pytest.mark.parametrize("processes", ["all", "none"])
def test_a_card_is_reused_only_when_its_memory_is_back(project, processes):
    machine = Machine(
        project, ONE_CARD, {"isorun.supervisor.device_lease.RECLAIM_WAIT": 300}, processes=processes
    )
    project.write("gated.py", GATED)
    (machine.folder / "late").touch()
    process = project.spawn("run", "gated.py", "--json", "--folds=2", "-psize=1")
    wait_for(lambda: list(project.path.glob("isorun-runs/*/attempts/*/*/result.json")))
    reads = (machine.folder / "reads").stat().st_size
    wait_for(lambda: (machine.folder / "reads").stat().st_size > reads + 10)
    assert len(project.lines("notes.txt")) == 2
    (machine.folder / "late").unlink()
    assert [job["metrics"]["before"] for job in jobs_of(machine.result(process))] == [200 << 20] * 2


def test_the_wait_for_memory_is_bounded_and_ctrl_c_ends_it(project):
    machine = Machine(project, ONE_CARD, {"isorun.supervisor.device_lease.RECLAIM_WAIT": 0.2})
    project.write("gated.py", GATED)
    (machine.folder / "late").touch()
    (job,) = jobs_of(project.json("run", "gated.py"))
    assert "1.0 GiB of GPU 0 is not back" in job["attempts"][0]["warnings"][0]["message"]

    Machine(project, ONE_CARD, {"isorun.supervisor.device_lease.RECLAIM_WAIT": 3000})
    process = project.spawn("run", "gated.py", "--name=slow", "--folds=2")
    wait_for(lambda: list(project.path.glob("isorun-runs/slow/attempts/*/*/result.json")))
    process.send_signal(signal.SIGINT)
    assert process.wait(120) == 130
    assert [job["status"] for job in jobs_of(project.json("show", "slow"))] == ["succeeded", "pending"]


@pytest.mark.parametrize("processes", ["all", "host pids"])
def test_a_card_that_an_outsider_fills_is_waited_for(project, processes):
    machine = Machine(project, ONE_CARD, processes=processes)
    project.write("gated.py", GATED)
    with machine.outsider(12 * GIB) as outsider:
        process = project.spawn("run", "gated.py", "--json")
        holder = f"process {outsider.pid} (" if processes == "all" else "a process that cannot be seen"
        wait_for(lambda: machine.said(f"waits: 12.2 GiB of GPU 0 is held by {holder}"))
        assert not project.lines("notes.txt")
        (job,) = jobs_of(project.json("run", "gated.py", "--gpu-memory=2G"))
        assert job["metrics"]["before"] > 12 * GIB
    assert outcomes_of(jobs_of(machine.result(process))[0]) == ["succeeded"]


def test_the_card_that_an_outsider_uses_is_passed_over(project):
    machine = Machine(project)
    project.write("gated.py", GATED)
    with machine.outsider(4 * GIB):
        assert attempts_of(project.json("run", "gated.py"))[0]["gpus"] == ["GPU-bbbb"]


def test_commands_take_different_cards_and_a_killed_one_frees_its_card(project, commands):
    Machine(project)
    first, second = commands("a", "-pgate=go"), commands("b", "-pgate=go")
    wait_for(lambda: len(project.lines("notes.txt")) == 2)
    cards = {who: card for _, card, who in map(str.split, project.lines("notes.txt"))}
    assert sorted(cards.values()) == ["GPU-aaaa", "GPU-bbbb"]
    assert (project.path / "locks").stat().st_mode & 0o7777 == 0o1777
    assert {path.stat().st_mode & 0o777 for path in (project.path / "locks").iterdir()} == {0o644}
    third = commands("c")
    wait_for(lambda: f"another isorun command (process {first.pid})" in "".join(project.lines("c.log")))
    first.kill()
    assert third.wait(120) == 0
    assert f"+ {cards['a']} c" in project.lines("notes.txt")
    (project.path / "go").touch()
    assert second.wait(120) == 0


def test_a_job_for_two_cards_is_not_starved_by_another_commands_small_ones(project, commands):
    Machine(project)
    small = commands("small", "--folds=6", "--jobs=2", "-pgate=go")
    wait_for(lambda: len(project.lines("notes.txt")) == 2)
    big = commands("big", "--gpus=2")
    wait_for(lambda: "waits" in "".join(project.lines("big.log")))
    (project.path / "go").touch()
    assert (small.wait(120), big.wait(120)) == (0, 0)
    starts = [line.split()[2] for line in project.lines("notes.txt") if line[0] == "+"]
    assert starts.index("big") == 2
    assert most_at_once(project) == {"GPU-aaaa": 1, "GPU-bbbb": 1}


def test_an_unusable_lock_folder_is_a_warning_and_jobs_still_do_not_collide(project):
    Machine(project)
    project.write("locks", "a file")
    project.write("late.py", LATE)
    done = project.isorun("run", "late.py", "--folds=2", "--jobs=2", "-pparty=2", "-psize=15")
    assert "ISORUN_DEVICE_LOCKS" in done.stderr
    assert most_at_once(project) == {"GPU-aaaa": 1, "GPU-bbbb": 1}


def test_an_isorun_inside_a_job_does_not_wait_for_that_job(project):
    Machine(project, ONE_CARD)
    project.write("gated.py", GATED)
    outer = f"import subprocess\ndef train(job):\n    subprocess.check_call({[*COMMAND, 'run', 'gated.py']})"
    project.write("outer.py", outer)
    project.isorun("run", "outer.py")
    assert project.lines("notes.txt")[0].startswith("+ GPU-aaaa")


def test_a_card_of_unknown_size_takes_one_job_and_yields_no_figure(project):
    Machine(project, [{"uuid": "GPU-wsl", "total": None}])
    project.write("w.py", "def train(job):\n    pass")
    done = project.isorun("run", "w.py", "--json", "--folds=2", "--jobs=2", "--gpu-memory=1G")
    assert "up to 1 at once" in done.stderr and "cannot share" in done.stderr
    for attempt in attempts_of(json.loads(done.stdout)):
        assert (attempt["gpus"], attempt["peak_device_memory"], attempt["device"]) == (
            ["GPU-wsl"],
            None,
            None,
        )


def test_lost_forbidden_and_split_boards(project):
    instances = [{"uuid": "MIG-1", "total": 5 * GIB}, None, {"uuid": "MIG-2", "total": 5 * GIB}]
    odd = [{"lost": True}, {"forbidden": True}, {"mode": 2}, {"mig": instances}]
    Machine(project, [{"uuid": f"GPU-{n}", "total": 16 * GIB, **card} for n, card in enumerate(odd)])
    project.write("late.py", LATE)
    project.isorun("run", "late.py", "--folds=4", "--jobs=4", "-pparty=2", "-psize=1")
    assert most_at_once(project) == {"MIG-1": 1, "MIG-2": 1}
    assert "only one MIG instance" in project.refused("run", "late.py", "--gpus=2")


@pytest.mark.parametrize(
    ("details", "visible", "flags", "words"),
    [
        ({"unloaded": True}, None, ["--device=gpu"], "Driver Not Loaded"),
        ({}, "", ["--gpu-memory=1G"], "hides every GPU"),
        ({}, "1", ["--gpus=2"], "more than the 1 GPU here"),
        ({}, None, ["--gpu-memory=17G"], "more than the 16.0 GiB"),
        ({}, None, ["--tpu=a", "--gpus=1"], "does not go with"),
    ],
)
def test_what_the_machine_cannot_give_is_refused(project, details, visible, flags, words):
    Machine(project, **details)
    project.write("gated.py", GATED)
    if visible is not None:
        project.env["CUDA_VISIBLE_DEVICES"] = visible
    assert words in project.refused("run", "gated.py", *flags)
    assert not (project.path / "isorun-runs").exists()


def test_a_tpu_runs_one_job_at_a_time(project):
    Machine(project)
    worker = """
    from helpers import *

    def train(job):
        note("+", os.environ["TPU_NAME"], gpus())
        note("-", os.environ["TPU_NAME"])
    """
    project.write("w.py", worker)
    assert (
        "up to 1 at once"
        in project.isorun("run", "w.py", "--tpu=127.0.0.1:1", "--folds=2", "--jobs=2").stderr
    )
    assert project.lines("notes.txt") == ["+ grpc://127.0.0.1:1 ", "- grpc://127.0.0.1:1"] * 2


def test_device_cpu_hides_the_cards_and_asks_the_driver_nothing(project):
    machine = Machine(project)
    project.write("w.py", "import driver\ndef train(job):\n    return len(driver.mine())")
    (job,) = jobs_of(project.json("run", "w.py", "--device=cpu", "--gpus=2"))
    assert (job["metrics"], job["attempts"][0]["device"], warnings_of(job)) == ({"value": 0}, "cpu", set())
    assert not (machine.folder / "reads").exists()


def test_without_a_driver_pynvml_is_not_imported(project):
    code = (
        "import sys; from isorun.devices import inventory, nvml; inventory.take('auto');"
        "assert ('pynvml' in sys.modules) == nvml.library_exists()"
    )
    subprocess.run([sys.executable, "-c", code], check=True, env=project.env)
