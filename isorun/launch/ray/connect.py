"""Connects the gateway to its cluster, and explains a failure."""

from __future__ import annotations

import logging
import os
import re
import socket
from contextlib import suppress

import ray

from isorun.core.text import one_line
from isorun.errors import UsageError
from isorun.launch.ray.messages import LOCAL

_REACH_WAIT = 5.0
_PRIVATE_OBJECT_STORE = 200 << 20
_INSTEAD = "Give the head's HOST:PORT, `--ray local` for this machine's own Ray, or `--ray off` for none."


def connect(address: str) -> None:
    quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
    try:
        if address == LOCAL:
            home = os.environ["HOME"]
            ray.init(
                LOCAL,
                include_dashboard=False,
                object_store_memory=_PRIVATE_OBJECT_STORE,
                _temp_dir=home,
                **quiet,
            )
        else:
            address = _resolved(address)
            _reach(address)
            ray.init(address, **quiet)
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(_explain(address, error)) from None


def _resolved(address: str) -> str:
    if address != "auto":
        return address
    from ray._private.services import get_ray_address_from_environment

    try:
        found: str = get_ray_address_from_environment("auto", None)
    except ConnectionError:
        raise UsageError(f"--ray auto found no Ray cluster on this machine. {_INSTEAD}") from None
    if ":" not in found or "://" in found:
        raise UsageError(f"RAY_ADDRESS does not hold a head's address. {_INSTEAD}")
    return found


def _reach(address: str) -> None:
    """Fail quickly if no Ray head listens at the address. Ray itself would retry for minutes."""
    host, _, port = address.rpartition(":")
    try:
        with socket.create_connection((host.strip("[]"), int(port)), _REACH_WAIT) as connection:
            reply = _greet(connection)
    except OSError as error:
        raise UsageError(
            f"No Ray cluster answers at {address}: {error.strerror or error}. {_INSTEAD}"
        ) from None
    # gRPC starts with an HTTP/2 frame, or a TLS alert. A dashboard or another service starts with a word.
    if reply[:1].isalpha() or reply[:1] == b"-":
        raise UsageError(f"What answers at {address} is not a Ray head, whose port is often 6379. {_INSTEAD}")


def _greet(connection: socket.socket) -> bytes:
    with suppress(OSError):
        connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        return connection.recv(16)
    return b""


def _explain(address: str, error: BaseException) -> str:
    text = " ".join(f"{type(link).__name__}: {link}" for link in (error, error.__cause__) if link)
    if "Authentication" in text:
        return (
            f"The Ray cluster at {address} and this machine do not agree on a token. Put the cluster's token "
            "in ~/.ray/auth_token, or in the file that RAY_AUTH_TOKEN_PATH names, and give RAY_AUTH_MODE "
            "the value that it has on the cluster."
        )
    if len(versions := re.findall(r"Ray: (\S+)\s+Python: (\S+)", text)) >= 2:
        theirs, ours = (f"Ray {ray} and Python {python}" for ray, python in versions[:2])
        return (
            f"The cluster at {address} has {theirs}, and this machine has {ours}. Install the same on both."
        )
    if address == LOCAL:
        return f"Ray could not start on this machine: {one_line(text, 400)}"
    return (
        f"Cannot join the Ray cluster at {address}: {one_line(text, 400)} isorun must run on one of its "
        f"nodes: use the head, or add this machine with `ray start --address={address} --num-cpus=0`."
    )
