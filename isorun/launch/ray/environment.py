"""The environment variables of Ray's processes, and how jobs get the user's own back."""

from __future__ import annotations

import json
import os
import secrets
import site
from pathlib import Path

# Holds the earlier values of the variables that a private cluster changes, and of no others.
_BEFORE = "ISORUN_RAY_BEFORE"
_SET_IN_RAY_WORKERS = ("SPT_NOENV", "PYTHONBREAKPOINT", "OMP_NUM_THREADS")
_PRIVATE = {
    # Binds to loopback, and keeps Ray from finding its address by a route to a public one.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_worker_niceness": "0",
    "RAY_memory_monitor_refresh_ms": "0",
    "RAY_enable_worker_prestart": "0",
}
# On a TPU host Ray asks the cloud's metadata server for each of these that is not set.
_TPU_FACTS = {
    "TPU_ACCELERATOR_TYPE": "none",
    "TPU_NAME": "local",
    "TPU_WORKER_ID": "0",
    "TPU_TOPOLOGY": "1x1",
}


def for_gateway() -> dict[str, str]:
    """Make paths absolute, since the gateway runs in / so that no user's file can shadow a module."""
    environment = dict(os.environ)
    for name in ("PYTHONPATH", "RAY_AUTH_TOKEN_PATH"):
        if value := environment.get(name):
            paths = (os.path.abspath(os.path.expanduser(path)) for path in value.split(os.pathsep))
            environment[name] = os.pathsep.join(paths)
    return environment


def for_private_cluster(home: str) -> dict[str, str]:
    """Return the variables for a Ray that stays on loopback. Its token is never written to disk."""
    # Without this file Ray asks the clouds' metadata servers who hosts it, even with reports off.
    Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
    changes = {
        **{name: value for name, value in _TPU_FACTS.items() if not os.environ.get(name)},
        **_PRIVATE,
        "HOME": home,
        "PYTHONUSERBASE": site.getuserbase(),
    }
    before = {name: os.environ.get(name) for name in (*changes, *_SET_IN_RAY_WORKERS)}
    # The user's settings for another Ray can name other hosts, as RAY_REDIS_ADDRESS does.
    kept = {name: value for name, value in for_gateway().items() if not name.startswith("RAY_")}
    return {**kept, **changes, _BEFORE: json.dumps(before), "RAY_AUTH_TOKEN": secrets.token_hex(32)}


def restore_for_jobs() -> None:
    """In a node's agent: remove Ray's variables, including its token, so that no job inherits them."""
    before = json.loads(os.environ.pop(_BEFORE, "{}"))
    for name in list(os.environ):
        if name.startswith("RAY_") or name in _SET_IN_RAY_WORKERS or name in before:
            del os.environ[name]
    os.environ.update({name: value for name, value in before.items() if value is not None})
