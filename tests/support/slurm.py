"""A real one-node Slurm, in a network namespace that has only loopback. Its daemons are stopped by id."""

import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from harness import wait_for

AVAILABLE = os.geteuid() == 0 and all(map(shutil.which, ("slurmctld", "slurmd", "sbatch", "munged", "ip")))

# No cgroup or affinity plugin: nothing but isorun itself keeps a job within its grant.
_CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=root
AuthInfo=socket={path}/munge.socket,cred_expire=10
StateSaveLocation={path}/state
SlurmdSpoolDir={path}/spool
SlurmctldPidFile={path}/slurmctld.pid
SlurmdPidFile={path}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=8000
PartitionName=all Nodes=localhost Default=YES
"""
# The second address is there because glibc resolves no name on a host that has only 127.0.0.1.
_NAMESPACE = "hostname localhost; ip link set lo up; ip address add 127.0.0.2/8 dev lo; echo up; exec cat"


class Slurm:
    def __init__(self):
        self.path = Path(tempfile.mkdtemp(prefix="slurm-", dir="/tmp"))
        self.path.chmod(0o755)
        (self.path / "slurm.conf").write_text(_CONFIG.format(path=self.path))
        (self.path / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (self.path / "munge.key").touch(0o600)
        (self.path / "munge.key").write_bytes(os.urandom(128))
        self.variables = {"SLURM_CONF": str(self.path / "slurm.conf")}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._namespace = subprocess.Popen(["unshare", "--net", "--uts", "sh", "-ec", _NAMESPACE], **pipes)
        self._daemons = []

    def start(self):
        assert self._namespace.stdout.readline() == b"up\n", "no network namespace could be made"
        files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        self._daemon("munged", "-F", *(f"--{flag}={self.path}/munge.{end}" for flag, end in files.items()))
        wait_for((self.path / "munge.socket").exists, 30)
        self._daemon("slurmctld", "-D")
        self._daemon("slurmd", "-D")

        def idle():
            assert all(daemon.poll() is None for daemon in self._daemons), (self.path / "log").read_text()
            return self.run("sinfo", "--noheader", "--format=%t", check=False) == "idle"

        wait_for(idle)

    def _inside(self, command):
        return ["nsenter", f"--target={self._namespace.pid}", "--net", "--uts", *map(str, command)]

    def _daemon(self, *command):
        with open(self.path / "log", "a") as log:
            options = {"env": os.environ | self.variables, "stdout": log, "stderr": log}
            self._daemons.append(subprocess.Popen(self._inside(command), **options))

    def run(self, *command, check=True, env=os.environ, cwd=None):
        done = subprocess.run(
            self._inside(command), env={**env, **self.variables}, cwd=cwd, capture_output=True, text=True
        )
        assert not (check and done.returncode), done.stderr
        return done.stdout.strip()

    def job(self, number):
        """The fields of `scontrol show job`."""
        words = self.run("scontrol", "show", "job", number).split()
        return dict(word.split("=", 1) for word in words if "=" in word)

    def listeners(self):
        table = self.run("ss", "--no-header", "--listening", "--tcp", "--numeric")
        return {line.split()[3].rpartition(":")[0] for line in table.splitlines()}

    def close(self):
        if len(self._daemons) == 3 and all(daemon.poll() is None for daemon in self._daemons):
            self.run("scancel", "--user=root", check=False)
            with suppress(AssertionError):
                wait_for(lambda: not self.run("squeue", "--noheader", check=False), 60)
        for daemon in reversed(self._daemons):
            daemon.terminate()
            daemon.wait()
        self._namespace.communicate()
        shutil.rmtree(self.path, ignore_errors=True)
