"""Finds the highest job rate that one driver sustains.

The supervisor, scheduler and ledger are real, and commit to the disk. Only the nodes are simulated: their
messages are encoded and decoded as the gateway's are. The first pass has jobs that end at once, which gives
the ceiling. In the second, jobs last just long enough to offer most of that rate.

With --ray ADDRESS it runs empty jobs on a real cluster instead, and gives the gateway's cost for each.
"""

from __future__ import annotations

import argparse
import heapq
import json
import random
import resource
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psutil

from isorun.config.request import RunRequest
from isorun.core.messages import Reply
from isorun.core.observer import Observer
from isorun.core.protocol import Decoder, Ending, Returned, Spec, Stop, encode
from isorun.core.records import Capacity, RunStatus, Status
from isorun.core.units import format_size
from isorun.launch.base import Ended, Event, Reported, Started
from isorun.launch.ray import messages
from isorun.results.result import read
from isorun.runs import backend
from isorun.runs.open import open_run
from isorun.supervisor.interrupts import Interrupts
from isorun.supervisor.loop import Supervisor

FOLDS = 5
OFFERED = 0.8


class SimulatedNodes:
    """A launcher whose jobs take from half to one and a half times `seconds`, and succeed."""

    def __init__(self, slots: int, seconds: float, reports: int) -> None:
        self._slots, self._seconds, self._reports = slots, seconds, reports
        self._random = random.Random(0)
        self._running: list[tuple[float, str]] = []
        self._messages: list[bytes] = []
        self._decoder = Decoder(messages.MAX_MESSAGE)
        self.busy_seconds = 0.0
        self.most_at_once = 0

    def capacity(self, wanted: int) -> Capacity:
        return Capacity(slots=self._slots)

    def start(self, spec: Spec) -> None:
        encode("start", spec=spec.to_json())
        seconds = self._seconds * self._random.uniform(0.5, 1.5)
        self.busy_seconds += seconds
        heapq.heappush(self._running, (time.monotonic() + seconds, spec.token))
        self.most_at_once = max(self.most_at_once, len(self._running))
        self._messages.append(messages.encode_event(Started(spec.token, 1, "node", "fork", None)))

    def wait(self, timeout: float | None) -> list[Event]:
        if not self._messages and self._running:
            time.sleep(max(0, min(timeout or 1, self._running[0][0] - time.monotonic())))
        now = time.monotonic()
        while self._running and self._running[0][0] <= now:
            self._messages += map(messages.encode_event, self._end(heapq.heappop(self._running)[1]))
        data, self._messages = b"".join(self._messages), []
        return list(map(messages.decode_event, self._decoder.feed(data)))

    def _end(self, token: str) -> list[Event]:
        metrics = {"loss": self._random.random(), "val_accuracy": self._random.random()}
        ending = Ending(token, Returned("returned", metrics), 0, seconds=self._seconds, peak_memory=1 << 28)
        reports = [Reported(token, step, metrics, 1 << 28, False) for step in range(self._reports)]
        return [*reports, Ended(token, ending)]

    def stop(self, token: str, reason: Stop, force: bool = False) -> None:
        raise AssertionError("nothing stops a simulated job")

    def reply(self, token: str, reply: Reply) -> None:
        raise AssertionError("no simulated job waits for an answer")

    def wake(self) -> None:
        pass

    def close(self) -> None:
        pass


def grid(folder: str, jobs: int, ray: str) -> RunRequest:
    worker = Path(folder, "empty.py")
    worker.write_text("def train(job):\n    return job.params['x']\n")
    given = {"mode": "run", "worker": f"{worker}:train", "cwd": folder, "folds": FOLDS, "ray": ray}
    return RunRequest({**given, "params": {"x": list(range(jobs // FOLDS))}}, "run", f"{folder}/store")


def simulate(options: argparse.Namespace, seconds: float) -> dict[str, float]:
    nodes = SimulatedNodes(options.slots, seconds, options.reports)
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        with open_run(grid(folder, options.jobs, "local"), Observer()) as run:
            wall, cpu = time.monotonic(), time.process_time()
            Supervisor([run], nodes, Observer(), Interrupts()).run()
            wall, cpu = time.monotonic() - wall, time.process_time() - cpu
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        stored = read(run.folder)
        assert stored.status is RunStatus.COMPLETE
        jobs = sum(job.status is Status.SUCCEEDED for trial in stored.trials for job in trial.jobs)
    return {
        "jobs": jobs,
        "most_at_once": nodes.most_at_once,
        "job_seconds": seconds,
        "wall_seconds": wall,
        "cpu_seconds": cpu,
        "rate": jobs / wall,
        "busy": nodes.busy_seconds / (options.slots * wall),
        "memory": memory,
    }


def measure_gateway(options: argparse.Namespace) -> dict[str, float]:
    with (
        tempfile.TemporaryDirectory(dir=options.folder) as folder,
        open_run(grid(folder, options.jobs, options.ray), Observer()) as run,
        closing(backend.launcher_for([run])) as launcher,
    ):
        [gateway] = psutil.Process().children()
        wall, cpu = time.monotonic(), sum(gateway.cpu_times()[:2])
        Supervisor([run], launcher, Observer(), Interrupts()).run()
        wall, cpu = time.monotonic() - wall, sum(gateway.cpu_times()[:2]) - cpu
        return {"jobs": run.done, "wall_seconds": wall, "cpu_seconds": cpu, "rate": run.done / wall}


def describe(name: str, found: dict[str, float]) -> str:
    text = (
        f"{name}: {found['jobs']:,} jobs in {found['wall_seconds']:.1f} s: {found['rate']:,.0f} a second. "
        f"CPU time {found['cpu_seconds']:.1f} s, {1000 * found['cpu_seconds'] / found['jobs']:.2f} ms a job."
    )
    if found.get("job_seconds"):
        return f"{text} With jobs of {found['job_seconds']:.2f} s, the slots were {found['busy']:.0%} busy."
    return f"{text} Peak memory {format_size(found['memory'])}." if "memory" in found else text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slots", type=int, default=1000)
    parser.add_argument("--jobs", type=int, help="default: 100,000, or 1,000 with --ray")
    parser.add_argument("--reports", type=int, default=0, help="calls of job.report in each job")
    parser.add_argument("--folder", default=".", help="on the disk that would hold the store")
    parser.add_argument("--ray", metavar="ADDRESS")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    options.jobs = max(FOLDS, options.jobs or (1000 if options.ray else 100_000))
    options.folder = Path(options.folder).absolute()
    if options.ray:
        passes = {"gateway": measure_gateway(options)}
    else:
        passes = {"ceiling": simulate(options, 0)}
        passes["paced"] = simulate(options, options.slots / (OFFERED * passes["ceiling"]["rate"]))
    print(json.dumps(passes) if options.json else "\n".join(describe(*each) for each in passes.items()))


if __name__ == "__main__":
    main()
