"""Watches over one attempt: enforces its limits, relays its messages, and ends all its processes."""

from __future__ import annotations

import os
import select
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from isorun.core import messages
from isorun.core.protocol import RETURNED_FILE, Ending, Spec, Stop
from isorun.job.metrics import fits_in
from isorun.keeper import commit
from isorun.keeper.logfile import GATHER, LogFile
from isorun.keeper.outbox import Outbox
from isorun.keeper.printed_reports import PrintedReports
from isorun.system import process_tree
from isorun.system.cgroup import Cgroup
from isorun.system.log_tail import Tail
from isorun.system.process_memory import Meter
from isorun.system.signals import TERMINATING

GRACE = 3.0
POLITE = (signal.SIGINT, signal.SIGHUP, *TERMINATING)
_STACK_PAUSE = 0.3
_TICK = 0.1
_LONGEST_GAP = 0.6
_TICK_WITH_CAP = 0.01
_USAGE_INTERVAL = 0.5
_SLOW_EXIT = 15.0
_TIDYING = 3.0
_MAX_BACKLOG = 8 << 20


class Watch:
    def __init__(
        self, spec: Spec, link: socket.socket, channel: socket.socket, log: LogFile, cgroup: Cgroup
    ) -> None:
        self.spec, self.link, self.channel, self.log, self.cgroup = spec, link, channel, log, cgroup
        self.alarm = process_tree.ChildAlarm()
        self.ending = Ending(spec.token, host=socket.gethostname(), started=time.time())
        self.kills_before = cgroup.oom_kills()
        self.meter = Meter(spec.max_memory)
        self.decoders = {link: messages.Reader(), channel: messages.Reader()}
        # Bytes that wait to go to the parent, and to the child.
        self.backlog, self.replies = bytearray(), bytearray()
        self.output = Tail(log.path, live=False)
        self.outbox = Outbox(spec.folder)
        self.printed = PrintedReports(spec) if spec.command else None
        self.began = self.awake_at = self.active_at = self.listed_at = self.told_at = time.monotonic()
        self.stopping: Stop | None = None
        self.kill_at: float | None = None
        self.returned_at: float | None = None
        self.pid = 0
        self.pids: list[int] = []
        self.high_water = 0
        self.exited = False
        self.signalled = False
        self.awaits_reply = False

    def close(self) -> None:
        self.alarm.close()
        self.channel.close()

    def guard(self, pid: int, parent: list[int]) -> bool:
        """Watch the attempt until its result is saved. Return whether the parent is still alive."""
        self.pid = self.ending.pid = pid
        self.pids = [pid]
        self.link.setblocking(False)
        self.channel.setblocking(False)
        for number in POLITE:
            signal.signal(number, self._note_signal)
        tick = _TICK_WITH_CAP if self.spec.max_memory else _TICK
        while not self.exited:
            readers = [*(source.fileno() for source in self.decoders), self.alarm.fd, *parent]
            inlets, wait = ([], min(tick, GATHER)) if self.log.is_gathering else ([self.log.inlet], tick)
            ready = select.select([*readers, *inlets], self._unsent(), [], wait)[0]
            self._skip_suspension()
            self.alarm.clear()
            self.log.relay()
            self._listen(self.channel, self._from_child)
            self._listen(self.link, self._from_parent)
            if any(descriptor in ready for descriptor in parent):
                parent = []
                self.decoders.pop(self.link, None)
            if self.link not in self.decoders:
                self._stop(Stop.INTERRUPTED, grace=0)
            if self._reap() and not self.exited:
                self._enforce(self._skip_suspension())
            self._flush()
        self._finish()
        return self.link in self.decoders

    def _skip_suspension(self) -> float:
        """Return the time. A long gap since the last call means SIGSTOP, and counts against no limit."""
        now = time.monotonic()
        if (gap := now - self.awake_at) > _LONGEST_GAP:
            self.began += gap
            self.active_at = min(now, self.active_at + gap)
            self.returned_at = self.returned_at and self.returned_at + gap
        self.awake_at = now
        return now

    def _note_signal(self, *_: object) -> None:
        self.signalled = self.signalled or self.returned_at is None

    def _await_stop(self) -> None:
        """systemd and Slurm signal every process at once, so the job may end before the parent says stop."""
        deadline = time.monotonic() + GRACE
        while self.link in self.decoders and not self.stopping and (left := deadline - time.monotonic()) > 0:
            select.select([self.link], [], [], left)
            self._listen(self.link, self._from_parent)
        if self.link not in self.decoders:
            self._stop(Stop.INTERRUPTED, grace=0)

    def _reap(self) -> bool:
        """Collect ended children, including adopted orphans. Return whether any remains."""
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if not pid:
                return True
            if pid == self.pid:
                code = os.waitstatus_to_exitcode(status)
                self.ending.exit_code, self.ending.signal = (code, None) if code >= 0 else (None, -code)
                self.high_water = usage.ru_maxrss * (1024 if os.uname().sysname == "Linux" else 1)
                self.exited = True

    def _listen(self, source: socket.socket, handle: Callable[[messages.Message], None]) -> bool:
        if source not in self.decoders:
            return False
        try:
            data = source.recv(1 << 18)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        for message in self.decoders[source].feed(data):
            handle(message)
        if not data:
            del self.decoders[source]
        return bool(data)

    def _from_child(self, message: messages.Message) -> None:
        self.active_at = time.monotonic()
        ending = self.ending
        match message:
            case messages.Started():
                ending.start, ending.start_reason = message.start, message.reason
                self._tell(message._replace(pid=self.pid, host=ending.host or ""))
            case messages.Report():
                if self.printed:
                    self.printed.reports_itself = True
                self._report(message)
            case messages.Reporting() | messages.Printed() if self.printed:
                for step, metrics in self.printed.told(message):
                    self._report(messages.Report(step, metrics, 0))
            case messages.RankFailed():
                ending.failed_rank = ending.failed_rank or {"rank": message.rank, **message.returned}
            case messages.Request():
                self.awaits_reply = True
                self._tell(message)
            case messages.Lesson():
                self._tell(message)
            case messages.BatchSize():
                ending.requested_batch_size, ending.batch_size = message
            case messages.Warn():
                self._warn(message.name, message.message)

    def _report(self, message: messages.Report) -> None:
        ending = self.ending
        ending.last_step, self.active_at = message.step, time.monotonic()
        for name, value in message.metrics.items():
            # The ending must fit in one message.
            if fits_in(ending.reported, name, self.spec.objectives):
                ending.reported[name] = value
        self.awaits_reply |= message.waits
        others = sum(size for pid, size in self.meter.each.items() if pid != self.pid)
        if self.spec.prunable or len(self.backlog) < _MAX_BACKLOG:
            self._tell(message._replace(memory=message.memory + others))

    def _scrape(self, read: Callable[[], list[str]]) -> None:
        """Take in what came through files. The messages go first, as they say which lines are reports."""
        lines = read() if self.printed else []
        self._listen(self.channel, self._from_child)
        for message in self.outbox.read():
            self._from_child(message)
        for step, metrics in self.printed.read(lines) if self.printed else ():
            self._report(messages.Report(step, metrics, self.meter.each.get(self.pid, 0)))

    def _from_parent(self, message: messages.Message) -> None:
        match message:
            case messages.StopNow():
                self._stop(Stop(message.reason), grace=0 if message.force else GRACE)
            case messages.Reply():
                self.awaits_reply, self.active_at = False, time.monotonic()
                self.replies += messages.encode(message)
                if message.stop:
                    self._stop(Stop(message.stop), grace=GRACE, ask=False)

    def _warn(self, name: str, message: str) -> None:
        warning = {"kind": name, "message": message}
        if warning not in self.ending.warnings and len(self.ending.warnings) < 20:
            self.ending.warnings.append(warning)
            self._tell(messages.Warn(name, message))

    def _tell(self, message: messages.Message) -> None:
        self.backlog += messages.encode(message)

    def _unsent(self) -> dict[socket.socket, bytearray]:
        """What waits to be written, by socket."""
        queues = {self.link: self.backlog, self.channel: self.replies}
        return {target: data for target, data in queues.items() if data and target in self.decoders}

    def _flush(self) -> None:
        for target, data in self._unsent().items():
            with suppress(OSError):
                del data[: target.send(data)]

    def _has_returned(self) -> bool:
        if self.returned_at is None and os.path.exists(os.path.join(self.spec.folder, RETURNED_FILE)):
            self.returned_at = time.monotonic()
        return self.returned_at is not None

    def _stop(self, reason: Stop, grace: float, ask: bool = True) -> None:
        """A job that is told to stop never counts as finished, whatever it goes on to return."""
        now = time.monotonic()
        if self.stopping is None:
            self.stopping = reason
            # Asked first, as the signal for the stack can wake a job that then returns.
            done = reason is not Stop.MEMORY and not self.signalled and self._has_returned()
            if reason in (Stop.TIMEOUT, Stop.STALL):
                commit.dump_stack(self.spec, self.pid, _STACK_PAUSE)
            if done:
                # The work is done and the child is on its way out: do not waste the fold.
                self.kill_at = now + GRACE
                return
            self.ending.stopped = reason
            if grace and ask:
                process_tree.send(process_tree.descendants(os.getpid()), signal.SIGTERM)
        if self.ending.stopped:
            self.kill_at = min(self.kill_at or now + grace, now + grace)

    def _enforce(self, now: float) -> None:
        spec = self.spec
        if now - self.listed_at >= _TICK:
            self.listed_at = now
            self.pids = process_tree.descendants(os.getpid())
            self._scrape(self.output.read)
            if self.log.grew() or self.awaits_reply:
                self.active_at = now
            if self._has_returned() and now - (self.returned_at or now) > _SLOW_EXIT:
                self._end_lingering()
        self.meter.measure(self.pids, now - self.began)
        if now - self.told_at >= _USAGE_INTERVAL:
            self.told_at = now
            self._tell(messages.Usage(self.meter.current))
        if self.meter.over_cap:
            self._stop(Stop.MEMORY, grace=0)
        elif spec.timeout and now - self.began > spec.timeout:
            self._stop(Stop.TIMEOUT, grace=GRACE)
        elif spec.stall_timeout and now - self.active_at > spec.stall_timeout:
            self._stop(Stop.STALL, grace=GRACE)
        if self.kill_at is not None and time.monotonic() >= self.kill_at:
            self.ending.stopped = self.stopping
            self._kill()

    def _kill(self) -> bool:
        """Return whether a process was spared to free the job's shared memory."""
        pids = process_tree.descendants(os.getpid())
        doomed = [pid for pid in pids if pid == self.pid or not process_tree.is_resource_tracker(pid)]
        process_tree.send(doomed, signal.SIGKILL)
        return doomed != pids

    def _end_lingering(self) -> None:
        """After a success a thread may still be saving. After a failure it would only hold the slot."""
        returned = commit.account(self.spec)
        if returned and returned.how != "returned" and not self.spec.command:
            self._kill()
        elif len(self.pids) > 1 or (returned and returned.threads):
            self._warn("slow_exit", "the worker has returned, but a thread or process of its own runs on")
        else:
            self._warn("slow_exit", "the worker has returned, but its exit is slow, as in an atexit handler")

    def _finish(self) -> None:
        deadline = time.monotonic() + _TIDYING
        while self._reap() and self._kill() and time.monotonic() < deadline:
            self.log.relay()
            self.alarm.wait(0.05)
        with suppress(OSError):
            os.killpg(self.pid, signal.SIGKILL)
        while self._reap():
            process_tree.send(process_tree.descendants(os.getpid()), signal.SIGKILL)
            self.alarm.wait(0.05)
        while self._listen(self.channel, self._from_child) or self.log.relay():
            pass
        if self.signalled:
            self._await_stop()
        self._scrape(self.output.finish)
        self.log.grew()
        ending = self.ending
        ending.seconds = round(time.monotonic() - self.began, 3)
        if ending.signal == signal.SIGKILL or ending.exit_code:
            ending.oom_kills = self.cgroup.oom_kills() - self.kills_before
        scraper = self.printed.final() if self.printed else None
        commit.commit(self.spec, ending, self.log, self.meter, self.high_water, scraper)
        self._tell(messages.Ended(ending.to_dict()))
        if self.link in self.decoders:
            self.link.setblocking(True)
            self.link.sendall(self.backlog)
