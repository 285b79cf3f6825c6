"""The parts of the Ray launcher that need no cluster."""

import os
import shutil
import tarfile
from contextlib import closing
from dataclasses import replace

import pytest

import isorun
from isorun.core.hardware import GIB, MIB
from isorun.core.protocol import Ending, Returned, Spec, Stop
from isorun.core.records import Capacity
from isorun.errors import UsageError
from isorun.launch.base import Ended
from isorun.launch.ray import actor, environment
from isorun.launch.ray.messages import GatewayConfig
from isorun.launch.ray.resources import GrantedDevices, JobResources
from isorun.launch.remote import inputs as remote_inputs
from isorun.launch.remote import transfer
from isorun.launch.remote.pressure import MemoryGuard
from isorun.launch.remote.results import IncomingResults
from isorun.launch.remote.transfer import Unpacker, pack

SPEC = Spec("t", "/s/attempt", "/s/job", "/s/checkpoint", "/s/cache", "/home/p")
CPU_NODE = {"CPU": 8, "memory": 16 * GIB}
GPU_NODE = {"CPU": 4, "GPU": 2, "memory": 16 * GIB}


def unpack(stream, root, prefix=""):
    with closing(Unpacker(str(root), prefix)) as unpacker:
        return [unpacker.feed(chunk) for chunk in stream]


def listing(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def test_a_folder_crosses_in_bounded_chunks(project, monkeypatch):
    monkeypatch.setattr(transfer, "CHUNK", 10_000)
    source, data = project.path / "from", os.urandom(45_000)
    project.write("from/run.sh", "#!/bin/sh").chmod(0o755)
    (source / "empty").mkdir()
    (source / "link").symlink_to("/mirror/data")
    (source / os.fsdecode(b"caf\xe9")).write_bytes(data)
    os.mkfifo(source / "pipe")
    stream = list(pack({"job": str(source), "none": str(project.path / "missing")}))
    assert max(len(chunk.data) for chunk in stream) <= 10_100
    assert unpack(stream, project.path / "to", "/mirror") == [False] * (len(stream) - 1) + [True]
    target = project.path / "to/job"
    assert listing(target) == [name for name in listing(source) if name != "pipe"]
    assert (target / os.fsdecode(b"caf\xe9")).read_bytes() == data
    assert os.access(target / "run.sh", os.X_OK) and os.readlink(target / "link") == "/data"


def test_inputs_follow_links_and_leave_out_secrets_and_runs(project):
    for name in ("rows.csv", ".zarray", ".env", ".git/HEAD", "runs/x/ledger.sqlite", "../shared/more.csv"):
        project.write(f"data/{name}", "x")
    (project.path / "data/more").symlink_to("../shared")
    (project.path / "data/loop").symlink_to(".")
    unpack(pack({"data": str(project.path / "data")}, inputs=True), project.path / "to")
    assert listing(project.path / "to/data") == [".zarray", "more", "more/more.csv", "rows.csv", "runs"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data.replace(b"weights", b"weighTs"),
        lambda data: data[: data.index(b"weights")],
        lambda data: data[512:],
        lambda data: tarfile.TarInfo("../outside").tobuf() + data,
    ],
)
def test_damage_is_noticed(project, damage):
    [chunk] = pack({"model": str(project.write("model", "weights"))})
    with pytest.raises(OSError, match="damaged"):
        unpack([chunk._replace(data=damage(chunk.data))], project.path / "to")
    assert not (project.path / "outside").exists()


def test_an_error_on_either_side_of_a_transfer_is_raised(project, monkeypatch):
    monkeypatch.setattr(transfer, "CHUNK", 10_000)
    source = str(project.write("model", "x" * 500_000))
    with pytest.raises(NotADirectoryError):
        unpack(pack({"deep/model": source}), source)
    monkeypatch.setattr(os, "listdir", lambda path: open(path))  # noqa: SIM115
    with pytest.raises(IsADirectoryError):
        list(pack({"folder": str(project.path)}))


def test_a_checkpoints_link_leads_to_the_copy_on_the_node(project):
    saved = project.write("checkpoint/epoch-7", "weights")
    saved.with_name("latest").symlink_to(saved)
    node = project.path / "node"
    unpack(pack({str(saved.parent).lstrip("/"): str(saved.parent)}), node)
    assert os.readlink(f"{node}{saved.parent}/latest") == f"{node}{saved}"


@pytest.mark.parametrize(("link", "target"), [("attempt", "mine"), ("attempt/output.log", "mine/notes")])
def test_a_link_from_a_node_takes_nothing_from_the_driver(project, link, target):
    notes = project.write("mine/notes", "private")
    folder = project.path / "attempt"
    with closing(IncomingResults(replace(SPEC, folder=str(folder)))) as landing:
        place = folder / "incoming" / link
        place.parent.mkdir(parents=True)
        place.symlink_to(project.path / target)
        landing.commit(Ending("t"))
    assert notes.exists() and (folder / "output.log").read_text() == ""


def test_a_private_cluster_ignores_the_settings_of_another(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_REDIS_ADDRESS", "127.0.0.1:1")
    assert "RAY_REDIS_ADDRESS" not in environment.for_private_cluster(str(tmp_path))


def test_only_what_was_sent_is_looked_for_on_the_node():
    params = {"model_path": "/m/0", "part_paths": ["/m/a", "/m/b"], "shared": "/nfs/x", "near": "/data2"}
    spec = replace(SPEC, task="predict", worker="/home/p/w.py:train", data="/data", params=params)
    inputs = remote_inputs.inputs_of(spec, ["/home/p/w.py", "/data"])
    assert inputs == ["/home/p/w.py", "/data", "/m/0", "/m/a", "/m/b"]
    moved = remote_inputs.on_node(spec, inputs, "/n")
    assert (moved.worker, moved.data, moved.cwd) == ("/n/home/p/w.py:train", "/n/data", "/n/home/p")
    assert moved.params == {**params, "model_path": "/n/m/0", "part_paths": ["/n/m/a", "/n/m/b"]}
    assert remote_inputs.inputs_of(replace(spec, task="train"), []) == []


def test_a_command_brings_its_files_but_not_its_interpreter(project):
    names = ("env/bin/python", "tools/fit.py", "tools/helper.py", "fit.yaml", "unnamed.txt")
    paths = [str(project.write(name, "")) for name in names]
    command = [paths[0], "tools/fit.py", f"--config={paths[3]}", "{fold}"]
    inputs = list(remote_inputs.command_files(command, str(project.path)))
    assert set(inputs) == set(paths[1:4])
    moved = remote_inputs.on_node(replace(SPEC, command=command), inputs, "/n")
    assert moved.command == [paths[0], "tools/fit.py", f"--config=/n{paths[3]}", "{fold}"]


@pytest.mark.parametrize(
    ("asked", "nodes", "reserved"),
    [
        ({"threads": 2}, [CPU_NODE], {"CPU": 2}),
        ({"threads": 2}, [], {"CPU": 2}),
        ({}, [CPU_NODE, GPU_NODE], {"CPU": 1, "GPU": 1}),
        ({}, [CPU_NODE, {"GPU": 1}], {"CPU": 1}),
        ({"device": "cpu", "memory": GIB}, [GPU_NODE], {"CPU": 1, "memory": GIB}),
        ({"device": "gpu", "gpus": 2, "threads": 8}, [CPU_NODE, GPU_NODE], {"CPU": 4, "GPU": 2}),
        ({"device": "tpu"}, [{"CPU": 8, "TPU": 4}], {"CPU": 1, "TPU": 4}),
    ],
)
def test_what_a_job_reserves(asked, nodes, reserved):
    assert JobResources(GatewayConfig("", **asked), nodes, print).resources == reserved


@pytest.mark.parametrize("device", ["gpu", "tpu"])
def test_a_missing_device_is_an_error_and_never_a_cpu_run(device):
    with pytest.raises(UsageError, match=f"needs 1 {device.upper()}"):
        JobResources(GatewayConfig("", device=device), [CPU_NODE], print)


def test_a_share_never_exceeds_its_part_of_a_card():
    shape = JobResources(GatewayConfig("", device="gpu", gpu_memory=4 * GIB), [GPU_NODE], print)
    shape.share_gpus(16 * GIB)
    assert shape.resources["GPU"] == 0.3333
    assert shape.place(SPEC, GrantedDevices(("1",), 16 * GIB)).gpu_memory == 4 * GIB
    assert shape.place(SPEC, GrantedDevices(("1",), 9 * GIB)).gpu_memory < 3 * GIB
    assert shape.place(SPEC, GrantedDevices()).device == "cpu"


def test_the_reserved_memory_follows_the_peaks():
    shape = JobResources(GatewayConfig(""), [CPU_NODE], print)
    reserved = []
    for peak in (10 * MIB, 1000 * MIB, 900 * MIB, 40 * GIB, *[100 * MIB] * 20):
        shape.learn(Ending("t", Returned("returned"), peak_memory=peak))
        reserved.append(shape.resources.get("memory"))
    assert reserved[:4] == [None, GIB, GIB, 16 * GIB] and reserved[-1] == 256 * MIB


class Recorder:
    def __init__(self):
        self.free, self.calls, self.events = 50, [], []

    def capacity(self, wanted):
        return Capacity(memory_free=self.free, memory_total=100)

    def start(self, spec):
        self.calls.append(spec.token)

    def stop(self, token, reason, force):
        self.calls.append((token, reason))
        self.events.append(Ended(token, Ending(token, stopped=reason)))

    def wait(self, timeout):
        events, self.events = self.events, []
        return events


def test_a_node_short_of_memory_starts_nothing_and_then_gives_up_its_newest_job():
    valve = MemoryGuard(node := Recorder())
    for node.free, token in ((50, "a"), (50, "b"), (10, "c"), (3, "d")):
        valve.start(replace(SPEC, token=token))
        valve.wait()
    valve.stop("d", Stop.PRUNED, False)
    assert valve.wait() == [Ended("d", Ending("d", stopped=Stop.PRUNED))]
    assert node.calls == ["a", "b", ("b", Stop.PRESSURE)]
    node.free = 50
    valve.wait()
    assert node.calls[3:] == ["c"]


def test_installs_of_one_version_differ_if_their_code_does(tmp_path, monkeypatch):
    pytest.importorskip("ray")
    original = actor.versions()
    copy = shutil.copytree(isorun.__path__[0], tmp_path / "isorun")
    monkeypatch.setattr(isorun, "__path__", [str(copy)])
    (copy / ".#model.py").write_text("An editor's lock")
    assert actor.versions() == original
    (copy / "model.py").write_text("# From another commit")
    assert actor.versions()["isorun"] != original["isorun"]
