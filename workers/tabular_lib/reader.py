"""`table_reader`, which is a top-level package in a copied or published worker."""

from typing import TYPE_CHECKING

if TYPE_CHECKING or __name__.count(".") > 1:
    from ..table_reader import *  # noqa: F403
else:
    from table_reader import *  # noqa: F403
