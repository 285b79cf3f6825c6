"""`isorun replay`: runs one job in the foreground, attached to the terminal so that a debugger works."""

from __future__ import annotations

import faulthandler
import json
import math
import os
import pdb
import signal
import sys
import traceback
from io import TextIOWrapper
from pathlib import Path
from threading import Thread
from typing import cast

from isorun.child import entry
from isorun.child.tasks import command, dispatch
from isorun.core import secrets
from isorun.core.protocol import Spec
from isorun.job.channel import Channel
from isorun.job.early_endings import Diverged
from isorun.job.job import Job
from isorun.job.metrics import from_return_value


def _mask_output() -> None:
    """Return in a child, whose output this process relays without the secrets until it has ended."""
    pipes = {stream: os.pipe() for stream in (1, 2)}
    if not (child := os.fork()):
        for stream, (_, inlet) in pipes.items():
            os.dup2(inlet, stream)
        cast(TextIOWrapper, sys.stdout).reconfigure(line_buffering=True)
        return

    def relay(stream: int, outlet: int) -> None:
        with open(outlet, errors="surrogateescape", newline="") as lines:
            for line in lines:
                os.write(stream, os.fsencode(secrets.hide(line)))

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The terminal sends it to the child too.
    signal.signal(signal.SIGTERM, lambda number, _: os.kill(child, number))
    relays = [Thread(target=relay, args=(stream, outlet)) for stream, (outlet, _) in pipes.items()]
    for (_, inlet), thread in zip(pipes.values(), relays, strict=True):
        os.close(inlet)
        thread.start()
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    sys.exit(code if code >= 0 else 128 - code)


def main() -> None:
    """Arguments: the spec's file, and 1 to open the debugger on an exception."""
    spec = Spec.from_json(Path(sys.argv[1]).read_bytes())
    debug = sys.argv[2] == "1"
    if not debug and secrets.in_use(given := [spec.params, spec.command]):
        secrets.remember(given)
        _mask_output()
    faulthandler.enable()
    entry.prepare(spec)
    if spec.command:
        command.become(spec, Job(spec, Channel()))
    try:
        metrics = from_return_value(dispatch.call(spec, Job(spec, Channel())), lambda *_: None) or {}
    except KeyboardInterrupt:
        sys.exit(130)
    except (Exception, Diverged, SystemExit) as error:
        traceback.print_exc()
        if debug:
            pdb.post_mortem(error.__traceback__)
        sys.exit(1)
    print(json.dumps({name: value if math.isfinite(value) else None for name, value in metrics.items()}))
