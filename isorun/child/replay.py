"""`isorun replay`: runs one job in the foreground, attached to the terminal so that a debugger works."""

from __future__ import annotations

import faulthandler
import json
import math
import pdb
import sys
import traceback
from pathlib import Path

from isorun.child import entry
from isorun.child.tasks import command, dispatch
from isorun.core.protocol import Spec
from isorun.job.channel import Channel
from isorun.job.early_endings import Diverged
from isorun.job.job import Job
from isorun.job.metrics import from_return_value


def main() -> None:
    """Arguments: the spec's file, and 1 to open the debugger on an exception."""
    spec = Spec.from_json(Path(sys.argv[1]).read_bytes())
    debug = sys.argv[2] == "1"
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
