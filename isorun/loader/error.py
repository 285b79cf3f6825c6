"""The loader's one error. It stands alone, so that finding a model needs no NumPy."""

import sys
from typing import Any

_ErrorBase: Any = getattr(sys.modules.get("isorun.errors"), "WorkerError", Exception)


class PredictionError(_ErrorBase):
    """The input, or what a worker predicted for it, cannot be used."""

    isorun_fatal = True
