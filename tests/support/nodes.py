"""A real Ray cluster on loopback. Its nodes are started and stopped by process id."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
from harness import wait_for

# Loaded by every Python on a node: as on another machine, the driver's files are not there.
_BLINDFOLD = """
import errno, os, sys

def _refuse(event, arguments):
    if event in ("open", "os.chdir", "os.listdir", "os.scandir", "os.mkdir", "os.rename"):
        path = arguments[0]
        if isinstance(path, (str, bytes, os.PathLike)) and os.fsdecode(path).startswith({hidden!r}):
            raise FileNotFoundError(errno.ENOENT, "this path is on the driver", os.fsdecode(path))

sys.addaudithook(_refuse)
"""
# As ray.cluster_utils starts a node, but in a process of its own, with its own environment.
_NODE = """
import json, sys
from ray._private.node import Node
from ray._private.parameter import RayParams

options = json.loads(sys.argv[1])
quiet = {"include_dashboard": False, "include_log_monitor": False, "no_monitor": True}
ports = {"min_worker_port": 0, "max_worker_port": 0, "dashboard_agent_listen_port": 0}
params = RayParams(object_store_memory=100 << 20, **options, **quiet, **ports)
node = Node(params, head="gcs_address" not in options, shutdown_at_exit=False, spawn_reaper=False)
print("node is up")
sys.stdin.read()  # Until the test's process ends.
node.kill_all_processes(check_alive=False)
"""
_STATE = """
import json, sys, ray
from ray._private.state import GlobalState
from ray._raylet import GcsClientOptions

state = GlobalState()
state._initialize_global_state(GcsClientOptions.create(sys.argv[1], None, True, True))
for _ in sys.stdin:
    groups = [group for group in state.placement_group_table().values() if group["state"] != "REMOVED"]
    print(json.dumps({
        "nodes": sum(node["Alive"] for node in state.node_table()),
        "held": [group["bundles"][0] for group in groups if group["state"] == "CREATED"],
        "asked": [group["bundles"][0] for group in groups if group["state"] != "CREATED"],
    }), flush=True)
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Cluster:
    """No process on a node can open a path under `hidden`. Jobs find their node's name in $NODE."""

    def __init__(self, hidden):
        # Short, since Ray's sockets lie below it.
        self.path = Path(tempfile.mkdtemp(prefix="nodes-", dir="/tmp"))
        self.address = f"127.0.0.1:{free_port()}"
        self.token = secrets.token_hex(32)
        self.variables = {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": self.token,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
        }
        # A folder for what jobs and tests tell each other.
        self.board = self.path / "board"
        self.board.mkdir()
        # Without this file in its HOME, Ray asks cloud metadata addresses who hosts it.
        (self.path / "ray_bootstrap_config.yaml").write_text("{}\n")
        self._hidden = str(hidden)
        self._nodes = {}
        self._watcher = None

    def add(self, name, cpus=2, gpus=0, startup="", **variables):
        """Start a node; the first is the head. `startup` runs in each of its Pythons."""
        site = self.scratch(name).with_name("site")
        site.mkdir(parents=True)
        self.scratch(name).mkdir()
        (site / "sitecustomize.py").write_text(_BLINDFOLD.format(hidden=self._hidden) + startup)
        variables |= {"NODE": name, "TMPDIR": str(self.scratch(name)), "PYTHONPATH": str(site)}
        # Ray gives a node a fixed 30 s to start, which a very busy machine can miss.
        for _ in range(3):
            said = self._start(name, {"num_cpus": cpus, "num_gpus": gpus}, variables)
            if "node is up" in said:
                return
            self.kill(name)
        raise AssertionError(said)

    def _start(self, name, options, variables):
        options["temp_dir"] = str(self.path)
        port = int(self.address.split(":")[1])
        options |= {"gcs_address": self.address} if self._nodes else {"gcs_server_port": port}
        command = [sys.executable, "-u", "-c", _NODE, json.dumps(options)]
        environment = {
            **self._environment(),
            **variables,
            "NODE_OF": str(self.path),
            "BOARD": str(self.board),
        }
        log = self.path / name / "log"
        with open(log, "w") as output:
            process = self._nodes[name] = subprocess.Popen(
                command,
                env=environment,
                cwd="/",
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        wait_for(lambda: "node is up" in log.read_text() or process.poll() is not None)
        return log.read_text()

    def _environment(self):
        return {
            **{name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "ISORUN_"))},
            **self.variables,
            "HOME": str(self.path),
            # Ray would ask a metadata server for these on a TPU host.
            "TPU_ACCELERATOR_TYPE": "none",
            "TPU_NAME": "test",
            "TPU_WORKER_ID": "0",
            "TPU_TOPOLOGY": "1x1",
            "RAY_worker_niceness": "0",
            "RAY_agent_register_timeout_ms": "120000",
            "RAY_enable_worker_prestart": "0",
            "RAY_memory_monitor_refresh_ms": "0",
        }

    def scratch(self, name):
        return self.path / name / "tmp"

    def state(self):
        """As Ray sees it: how many nodes live, and the reservations that are held and asked for."""
        self._watcher = self._watcher or subprocess.Popen(
            [sys.executable, "-c", _STATE, self.address],
            env=self._environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        print(file=self._watcher.stdin, flush=True)
        return json.loads(self._watcher.stdout.readline())

    def processes(self, name=None):
        """All that a node has started, also what has left its tree."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                variables = process.environ()
                if variables.get("NODE_OF") == str(self.path) and name in (None, variables["NODE"]):
                    found.append(process)
        return found

    def leftovers(self):
        """The scratch folders of living nodes, and every process of isorun's."""
        found = [path for name in self._nodes for path in self.scratch(name).glob("isorun-*")]
        for process in self.processes():
            with suppress(psutil.Error):
                found += [process] if "isorun" in " ".join(process.cmdline()[1:]).lower() else []
        return found

    def kill(self, name):
        """As a power cut would."""
        starter = self._nodes.pop(name)
        while processes := self.processes(name):
            for action in (psutil.Process.suspend, psutil.Process.kill):
                for process in processes:
                    with suppress(psutil.Error):
                        action(process)
        starter.communicate()

    def close(self):
        if self._watcher:
            self._watcher.kill()
            self._watcher.communicate()
        for name in reversed(list(self._nodes)):
            self.kill(name)
        shutil.rmtree(self.path, ignore_errors=True)
