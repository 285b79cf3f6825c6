"""Python runs this as it starts. isorun puts it on the path of a command's processes, to watch them too.

Any version of Python may read it, so it does nothing outside isorun's own environment.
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
    if os.environ.get("ISORUN_JOB_PYTHON") == sys.prefix:
        sys.path.append(os.path.abspath(os.path.join(__file__, *[os.pardir] * 4)))
        ranks = importlib.import_module("isorun.child.ranks")
        sys.path.pop()
        ranks.join()


_start()
