"""`isorun.ui`: the store's web page, served from the caller's process."""

from __future__ import annotations

from isorun.api.keywords import PathLike
from isorun.store.folders import Store
from isorun.web.server import Server


def ui(*, port: int | None = None, store: PathLike | None = None) -> Server:
    """Serve the store's read-only page on 127.0.0.1, in the background, and return the server.

    `server.url` is the address and `server.stop()` ends it. As a notebook cell's value, it shows the page.
    """
    return Server(Store(store), port)
