import os
import subprocess
import sys
import tempfile
import time

import pytest

from isorun.core.hardware import GIB, RESERVED_VARIABLE, Claim, Device
from isorun.core.protocol import Spec
from isorun.devices import inventory, reservations
from isorun.devices.nvml import PhysicalGpu
from isorun.job import tpus


def board(uuid, name="A", instances=None):
    return PhysicalGpu(uuid, name, [Device(card, card, name, GIB) for card in instances or [uuid]])


BOARDS = [board("GPU-a1"), board("GPU-a2"), board("GPU-c3", instances=["MIG-x", "MIG-y"])]


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        (None, "GPU-a1 GPU-a2 MIG-x MIG-y"),
        ("", ""),
        ("-1", ""),
        ("NoDevFiles", ""),
        ("1, 0", "GPU-a2 GPU-a1"),
        ("1,7,0", "GPU-a2"),
        ("0,GPU-a1,", "GPU-a1"),
        ("GPU-a2,GPU-a", "GPU-a2"),
        ("GPU-c", "MIG-x"),
        ("MIG-y,MIG-z,0", "MIG-y"),
        ("MIG-GPU-c3/1/0", "MIG-GPU-c3/1/0"),
        ("²", ""),
    ],
)
def test_cuda_visible_devices(listed, expected):
    environment = {} if listed is None else {"CUDA_VISIBLE_DEVICES": listed}
    assert [card.id for card in inventory.visible(BOARDS, environment)] == expected.split()


def test_an_index_among_unlike_cards_is_unknown_unless_the_order_is_fixed():
    physical_gpus, environment = [board("GPU-a"), board("GPU-b", "B")], {"CUDA_VISIBLE_DEVICES": "1"}
    assert [(card.id, card.total) for card in inventory.visible(physical_gpus, environment)] == [("1", None)]
    assert (
        inventory.visible(physical_gpus, {**environment, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"})
        == physical_gpus[1].devices
    )


@pytest.mark.parametrize(
    ("files", "chips"),
    [
        ({}, []),
        ({"dev/accel0": "", "dev/accel1": ""}, ["dev/accel0", "dev/accel1"]),
        ({"dev/accel/accel0": ""}, []),
        ({"dev/vfio/3": "", "sys/kernel/iommu_groups/3/devices/a/vendor": "0x1ae0\n"}, ["dev/vfio/3"]),
        ({"dev/vfio/3": "", "sys/kernel/iommu_groups/3/devices/a/vendor": "0x10de\n"}, []),
    ],
)
def test_evidence_of_a_tpu(tmp_path, files, chips):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert inventory.tpu_chips(tmp_path) == [str(tmp_path / chip) for chip in chips]


def test_a_busy_chip_is_waited_out(tmp_path, monkeypatch, capsys):
    chip = tmp_path / "accel0"
    with open(chip, "w") as opened:
        holder = subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE, stdout=opened)
    with holder:
        monkeypatch.setattr(tpus, "time", type("Clock", (), {"monotonic": time.monotonic}))
        tpus.time.sleep = lambda _: holder.communicate(b"\n")
        tpus.prepare(Spec(*"abcdef", tpu="local", tpu_chips=[str(chip)]))
        assert holder.returncode == 0
    assert capsys.readouterr().err == f"Waiting for the TPU, which process {holder.pid} holds.\n"


@pytest.fixture
def pair(tmp_path, monkeypatch):
    monkeypatch.setenv(reservations.FOLDER_VARIABLE, str(tmp_path))
    monkeypatch.delenv(RESERVED_VARIABLE, raising=False)
    first, second = reservations.Claims(), reservations.Claims()
    yield first, second
    first.close()
    second.close()


def test_commands_take_turns_and_see_each_others_claims(pair):
    first, second = pair
    claim = Claim(7, {"GPU-a": GIB, "GPU-b": None}, {"GPU-a": 1})
    with first.turn() as mine, second.turn() as theirs:
        assert (mine, theirs) == (True, False)
        name = first.add(claim)
    assert second.all() == {name: claim}
    first.drop(name)
    assert second.all() == {}


@pytest.mark.skipif(os.getuid() != 0, reason="only root can be two users")
def test_users_see_each_others_claims():
    code = """if True:
        import os, sys
        from isorun.devices.reservations import Claim, Claims
        os.umask(0o077)
        os.setuid(int(sys.argv[1]))
        shared = Claims()
        with shared.turn():
            shared.add(Claim(os.getuid(), {}, {}))
        print(sorted(claim.owner for claim in shared.all().values()), shared.problem, flush=True)
        sys.stdin.read()
    """
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o777)
        environment = {**os.environ, reservations.FOLDER_VARIABLE: f"{folder}/locks"}
        options = {"env": environment, "text": True, "stdout": subprocess.PIPE}

        def seen_by(user):
            return subprocess.run([sys.executable, "-c", code, user], input="", **options).stdout

        with subprocess.Popen(
            [sys.executable, "-c", code, "60001"], stdin=subprocess.PIPE, **options
        ) as first:
            assert first.stdout.readline() == "[60001] None\n"
            assert seen_by("60002") == "[60001, 60002] None\n"
        assert seen_by("60003") == "[60003] None\n"


def test_a_suspended_command_loses_its_place_in_the_queue_but_not_its_cards(pair, tmp_path):
    first, second = pair
    held, queued = first.add(Claim(7, {"a": None}, {})), first.add(Claim(7, {"b": None}, {}, 1.0))
    for name in (held, queued):
        os.utime(tmp_path / name, (0, 0))
    assert list(second.all()) == [held]


def test_leftovers_in_the_folder_are_no_claims(pair, tmp_path):
    first, second = pair
    (tmp_path / "dead.claim").write_text(
        '{"owner": 1, "cards": {"a": null}, "outside": {}, "waiting_since": null}'
    )
    (tmp_path / "folder.claim").mkdir()
    os.mkfifo(tmp_path / "pipe.claim")
    (tmp_path / "link.claim").symlink_to(tmp_path / "nowhere")
    (tmp_path / first.add(Claim(7, {}, {}))).write_text('{"cards": [')
    assert second.all() == {} and second.problem is None
    assert not (tmp_path / "dead.claim").exists()
