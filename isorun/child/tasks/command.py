"""Runs a command given after `--`: by exec, or inside the forked child if it is a Python script."""

from __future__ import annotations

import os
import re
import signal
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from isorun.core import placeholders
from isorun.core.protocol import Spec
from isorun.core.scripts import is_script
from isorun.job.job import Job


def links(spec: Spec) -> dict[Path, str]:
    """Map each place in `job.dir` to its --link target. A target outside the project is linked by name."""
    inside = (
        Path(path).relative_to(spec.cwd) if Path(path).is_relative_to(spec.cwd) else Path()
        for path in spec.link
    )
    return {
        Path(spec.dir, place if place.name else os.path.basename(path)): path
        for place, path in zip(inside, spec.link, strict=True)
    }


def _prepare(spec: Spec, job: Job) -> list[str]:
    """Set the variables and the folder, and return the command's words."""
    facts = {name: getattr(spec, name) for name in placeholders.BUILT_IN if getattr(spec, name) is not None}
    values = {**facts, **spec.params}
    if type(values.get("batch_size")) is int and values["batch_size"] > 0:
        values["batch_size"] = job.batch_size(values["batch_size"])
    for name in values.keys() - {"store"}:
        os.environ["ISORUN_" + re.sub(r"\W", "_", name).upper()] = placeholders.as_text(values[name])
    words = placeholders.fill(spec.command or [], values)
    if spec.link:
        for place, target in sorted(links(spec).items()):
            if not os.path.lexists(place):
                place.parent.mkdir(parents=True, exist_ok=True)
                place.symlink_to(target)
        # The program and its script must still be found from the new folder.
        script = next((word for word in words if is_script(word) and os.path.isfile(word)), None)
        found = (script, words[0] if os.sep in words[0] else None)
        words = [os.path.abspath(word) if word in found else word for word in words]
        os.chdir(spec.dir)
    os.environ["PWD"] = os.getcwd()
    return words


def uses_keras(spec: Spec) -> bool:
    """Return whether this is `python script.py` with Keras, which runs inside isorun's child even unforked.

    Only from inside can isorun see which epoch's weights the script saves.
    """
    packages = {name.partition(".")[0] for name in spec.preload}
    return spec.worker is not None and not packages.isdisjoint(("keras", "tensorflow", "tf_keras"))


def become(spec: Spec, job: Job) -> NoReturn:
    words = spec.command or [""]
    try:
        words = _prepare(spec, job)
        os.environ.setdefault("PYTHONFAULTHANDLER", "1")
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would pass that on.
            signal.signal(number, signal.SIG_DFL)
        os.execvp(words[0], words)
    except (OSError, ValueError) as error:
        print(f"cannot run {words[0]}: {error}", file=sys.stderr)
        os._exit(127)


def run_script(spec: Spec, job: Job) -> None:
    """Run the script as `python script.py` would: as `__main__`, and unseeded."""
    words = _prepare(spec, job)
    sys.orig_argv, sys.argv = words, words[2:] if words[1] == "-u" else words[1:]
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    path = os.path.abspath(sys.argv[0])
    main = sys.modules["__main__"] = sys.modules["__mp_main__"] = ModuleType("__main__")
    main.__file__ = path
    try:
        exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), vars(main))
    except SystemExit as request:
        if request.code not in (0, None):
            raise


def remove_links(spec: Spec) -> None:
    for place in links(spec):
        # A link below another link is the user's own file.
        if place.is_symlink() and place.parent.resolve().is_relative_to(Path(spec.dir).resolve()):
            with suppress(OSError):
                place.unlink()
