"""Serves the page on the loopback address."""

from __future__ import annotations

import errno
import logging
import socket
import threading
from html import escape
from typing import Any, Self

from waitress import wasyncore
from waitress.server import create_server

from isorun.errors import UsageError
from isorun.store.folders import Store
from isorun.web import token
from isorun.web.app import create_app

HOST = "127.0.0.1"
DEFAULT_PORT = 8642
_PORTS_TRIED = 20
_POLL = 0.2


class Server:
    """The page for a store, served from a thread until `stop` is called or the program ends.

    `url` is its address, with the token. In a notebook, the object shows the page in a frame.
    """

    def __init__(self, store: Store, port: int | None = None) -> None:
        if store.path.exists() and not store.path.is_dir():
            raise UsageError(f"{store.path} is a file. The store is the folder that holds the runs.")
        secret = token.choose()
        app, listener = token.required(create_app(store, f"/{secret}"), secret), _listen(port)
        self.store = store.path
        self.port: int = listener.getsockname()[1]
        self.url = f"http://{HOST}:{self.port}/{secret}/"
        self._sockets: dict[int, Any] = {}
        # Its warnings are about queued or dropped requests, which are normal as a page loads or closes.
        logging.getLogger("waitress").setLevel(logging.ERROR)
        self._server: Any = create_server(
            app, map=self._sockets, sockets=[listener], threads=6, ident="isorun", max_request_body_size=1
        )
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="isorun-ui", daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        while not self._stopping.is_set():
            wasyncore.loop(_POLL, use_poll=True, map=self._sockets, count=1)
        self._server.task_dispatcher.shutdown(timeout=2)
        wasyncore.close_all(self._sockets)

    def wait(self) -> None:
        """Block until the server is stopped."""
        self._thread.join()

    def stop(self) -> None:
        """Stop serving, and free the port."""
        self._stopping.set()
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"Server(url={self.url!r}, store={str(self.store)!r})"

    def _repr_html_(self) -> str:
        url = escape(self.url)
        frame = f'<iframe src="{url}" title="isorun" style="width:100%;height:720px;border:0"></iframe>'
        return f'<p><a href="{url}" target="_blank">{url}</a></p>{frame}'


def _listen(port: int | None) -> socket.socket:
    """Without a `port`, the first free one from the default up. Port 0 means any free one."""
    if port is not None and (type(port) is not int or not 0 <= port <= 65535):
        raise UsageError("The port must be a whole number from 0 to 65535.")
    for number in [*range(DEFAULT_PORT, DEFAULT_PORT + _PORTS_TRIED), 0] if port is None else [port]:
        try:
            return socket.create_server((HOST, number))
        except OSError as error:
            problem = "it is in use" if error.errno == errno.EADDRINUSE else error.strerror
    raise UsageError(f"Cannot listen on port {port}: {problem}. Choose another port, or leave it out.")
