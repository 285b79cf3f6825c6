"""The verb ui."""

from __future__ import annotations

import gc
import os
import sys
from contextlib import suppress
from typing import Annotated

import typer

from isorun.cli import flags
from isorun.core.text import plain

_Port = Annotated[
    int | None,
    typer.Option("--port", metavar="N", help="Default: 8642, or the next free one. 0 takes any free one."),
]


def register(app: typer.Typer) -> None:
    app.command()(ui)


def ui(port: _Port = None, store: flags.StoreFlag = None, json: flags.JsonFlag = False) -> None:
    """Watch the store's runs and models in a browser. The page is read-only, on 127.0.0.1."""
    from isorun.store.folders import Store
    from isorun.web.server import Server

    # A large run is many small objects with no cycles, which the collector would walk again and again.
    gc.set_threshold(200_000)
    with suppress(KeyboardInterrupt), Server(Store(store), port) as server:
        if json:
            flags.print_json({"url": server.url, "port": server.port, "store": str(server.store)})
        else:
            print(plain(f"Serving {server.store} at {server.url}"))
            tunnel = f"{server.port}:127.0.0.1:{server.port}"
            print(f"From another computer: ssh -N -L {tunnel} {os.uname().nodename}")
            print("Ctrl-C stops the server. Runs are not affected.")
        sys.stdout.flush()
        server.wait()
