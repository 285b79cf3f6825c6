"""Python runs this as it starts. isorun puts it on the path of a command's processes, to watch them too.

Any version of Python may read it, so it does nothing in one that isorun does not support.
"""

import importlib
import os
import sys


def _start() -> None:
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    ours = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)  # The one that this hides.
    except ImportError:
        sys.modules[__name__] = ours
    if "ISORUN_JOB_FILES" in os.environ and sys.hexversion >= 0x030B0000:
        _join("isorun.child.files.start")
    if os.environ.get("ISORUN_JOB_PYTHON") == sys.prefix:
        _join("isorun.child.ranks")


def _join(name: str) -> None:
    sys.path.append(os.path.abspath(os.path.join(__file__, *[os.pardir] * 4)))
    module = importlib.import_module(name)
    sys.path.pop()
    module.join()


_start()
