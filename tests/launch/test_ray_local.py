"""`--ray local` talks to nothing but this machine, and leaves nothing behind."""

import ipaddress
import json
import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from harness import ROOT, jobs_of, strict_json, wait_for

pytest.importorskip("ray")

# Loaded by each of Ray's Pythons. It records, and refuses, any address but loopback.
GUARD = """
import sys

def guard(event, arguments):
    address = arguments[1] if event in ("socket.connect", "socket.sendto") else arguments
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo") and isinstance(address, tuple):
        if address[0] not in ("localhost", "127.0.0.1", "::1"):
            with open({record!r}, "a") as record:
                print(address, sys.argv, file=record)
            raise OSError("only loopback is allowed")

sys.addaudithook(guard)
"""
WORKER = """
import json, os, pathlib, time

def train(job):
    (job.dir / "environment.json").write_text(json.dumps(dict(os.environ)))
    print("waiting")
    while not pathlib.Path(job.params["go"]).exists():
        time.sleep(0.02)
"""


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


@pytest.mark.slow
def test_a_private_cluster_stays_on_loopback_and_jobs_keep_the_users_environment(project):
    project.write("site/sitecustomize.py", GUARD.format(record=str(project.path / "contacts")))
    project.write("train.py", WORKER)
    home = project.path / "home"
    home.mkdir()
    project.env = {name: value for name, value in project.env.items() if not name.startswith("RAY_")}
    project.env |= {"HOME": str(home), "PYTHONPATH": str(project.path / "site"), "MINE": "kept"}
    process = project.spawn("run", "train.py", "-p", f"go={project.path / 'go'}", "--ray", "local", "--json")
    wait_for(lambda: any("waiting" in line for line in project.lines("err.txt")) or process.poll(), 240)

    members, sockets = psutil.Process(process.pid).children(recursive=True), []
    for member in members:
        with suppress(psutil.NoSuchProcess):
            sockets += member.net_connections()
    variables = members[0].environ()
    stored = b"".join(path.read_bytes() for path in Path(variables["HOME"]).rglob("*") if path.is_file())
    (project.path / "go").touch()
    assert process.wait() == 0, project.lines("err.txt")

    assert sum(each.status == psutil.CONN_LISTEN for each in sockets) >= 3
    assert all(is_loopback(end.ip) for each in sockets for end in (each.laddr, each.raddr) if end)
    assert project.lines("contacts") == []
    assert stored and variables["RAY_AUTH_TOKEN"].encode() not in stored
    [job] = jobs_of(strict_json((project.path / "out.txt").read_text()))
    seen = json.loads(Path(job["dir"], "environment.json").read_text())
    assert (seen["HOME"], seen["MINE"]) == (str(home), "kept")
    assert not [name for name in seen.keys() - project.env.keys() if "RAY" in name or "TPU" in name]
    assert os.listdir(home) == []
    wait_for(lambda: not os.path.exists(variables["HOME"]) and not any(map(is_alive, members)))


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize(
    ("address", "words"),
    [("ray://user:secret@head:10001", "not a Ray Client"), ("head:99999", "HOST:PORT"), ("a b", "HOST:PORT")],
)
def test_a_bad_address_is_refused_before_a_run_is_made(project, address, words):
    project.write("train.py", "def train(job): pass")
    message = project.refused("run", "train.py", "--ray", address)
    assert words in message and "secret" not in message
    assert not (project.path / "isorun-runs").exists()


def test_a_port_that_is_no_head_is_refused(project):
    project.write("train.py", "def train(job): pass")
    with socket.create_server(("127.0.0.1", 0)) as server:
        process = project.spawn("run", "train.py", "--ray", f"127.0.0.1:{server.getsockname()[1]}")
        with server.accept()[0] as connection:
            connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            assert process.wait() == 2
    assert "is not a Ray head" in project.lines("err.txt")[-1]


def test_without_ray_the_flag_gives_the_install_command(project):
    project.write("site/sitecustomize.py", "import sys; sys.modules['ray'] = None")
    project.write("train.py", "def train(job): pass")
    project.env["PYTHONPATH"] = str(project.path / "site")
    assert 'pip install ".[ray]"' in project.refused("run", "train.py", "--ray", "local")


def test_the_simulation_runs_every_job_through_the_ledger(project):
    script = [
        sys.executable,
        ROOT / "scripts/benchmarks/cluster_simulation.py",
        "--slots",
        "50",
        "--jobs",
        "500",
        "--json",
    ]
    passes = json.loads(subprocess.run(script, cwd=project.path, capture_output=True, check=True).stdout)
    assert [(each["jobs"], each["most_at_once"]) for each in passes.values()] == [(500, 50)] * 2
