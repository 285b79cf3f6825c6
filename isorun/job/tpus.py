"""A job's TPU: waiting for its chips, and connecting to it."""

from __future__ import annotations

import errno
import os
import re
import sys
import time
from contextlib import suppress
from glob import glob
from typing import Any

from isorun.core.protocol import Spec
from isorun.errors import DeviceError

BUSY_WAIT = 300.0
_POLL = 0.25


def address(spec: Spec) -> str:
    """What TensorFlow's resolver takes. It would look a bare host:port up as a name."""
    name = spec.tpu or "local"
    return f"grpc://{name}" if re.fullmatch(r"[\w.-]+:\d+", name) else name


def prepare(spec: Spec) -> None:
    """A chip stays busy for a moment after its process has died, and libtpu does not try twice."""
    if address(spec) != "local":
        os.environ["TPU_NAME"] = address(spec)
    deadline = time.monotonic() + BUSY_WAIT
    told = None
    while (holder := _holder(spec.tpu_chips)) and time.monotonic() < deadline:
        if holder != told:
            print(f"Waiting for the TPU, which {holder} holds.", file=sys.stderr)
        told = holder
        time.sleep(_POLL)


def _holder(chips: list[str]) -> str | None:
    for link in glob("/proc/[0-9]*/fd/*") if chips else ():
        with suppress(OSError):
            if os.readlink(link) in chips:
                return f"process {link.split('/')[2]}"
    # A VFIO group opens for one process only, which also reveals other users and the kernel's clean-up.
    for chip in (chip for chip in chips if "/vfio/" in chip):
        try:
            os.close(os.open(chip, os.O_RDWR))
        except OSError as error:
            if error.errno == errno.EBUSY:
                return "another process"
    return None


def strategy(spec: Spec) -> Any:
    """Initialising clears what an earlier client left on a remote TPU. None, if an optional TPU is no use."""
    import tensorflow as tf

    resolver = tf.distribute.cluster_resolver.TPUClusterResolver(address(spec))
    tf.config.experimental_connect_to_cluster(resolver)
    if not tf.config.list_logical_devices("TPU"):
        if spec.device == "auto":
            return None
        raise DeviceError(
            f"TensorFlow finds no TPU at {address(spec)}. A TPU VM needs a TPU build of TensorFlow; "
            "see `isorun doctor`."
        )
    tf.tpu.experimental.initialize_tpu_system(resolver)
    return tf.distribute.TPUStrategy(resolver)
