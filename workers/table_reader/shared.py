"""`worker_lib`, which is a top-level package in a copied or published worker."""

from typing import TYPE_CHECKING

if TYPE_CHECKING or __name__.count(".") > 1:
    from ..worker_lib import *  # noqa: F403
else:
    from worker_lib import *  # noqa: F403
