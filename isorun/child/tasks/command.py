"""Runs a command given after `--`: by exec, or inside the forked child if it is a Python script."""

from __future__ import annotations

import os
import re
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from isorun.child import ranks, training
from isorun.core import placeholders
from isorun.core.protocol import SPEC_FILE, Spec
from isorun.core.scripts import is_script
from isorun.job import seeding
from isorun.job.job import Job
from isorun.job.params import with_variables
from isorun.job.scores import journal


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
    facts = {name: getattr(spec, name, None) for name in placeholders.BUILT_IN}
    facts |= {"checkpoint_dir": str(job.checkpoint_dir), "epochs": None}
    values = {name: value for name, value in facts.items() if value is not None} | with_variables(spec)
    given = values.get("epochs")
    uses_epochs = "epochs" in placeholders.names_in(spec.command or [])
    if uses_epochs and (type(given) is int or spec.epochs):
        values["epochs"] = job.epochs(given if type(given) is int else 0)
    elif spec.epochs:
        values["epochs"] = spec.epochs
    if type(values.get("batch_size")) is int and values["batch_size"] > 0:
        values["batch_size"] = job.batch_size(values["batch_size"])
    if type(own_steps := values.get("accumulation_steps", 1)) is int:
        values["accumulation_steps"] = own_steps * (job.accumulation_steps or 1)
    os.environ.pop("ISORUN_EPOCHS", None)
    os.environ |= ranks.watched_environment(os.path.join(spec.folder, SPEC_FILE))
    for name in spec.spellings.keys() & values.keys():
        values[name] = spec.spellings[name].get(repr(values[name]), values[name])
    for name in values.keys() - {"store"}:
        os.environ["ISORUN_" + re.sub(r"\W", "_", name).upper()] = placeholders.as_text(values[name])
    words = _with_own_port(placeholders.fill(spec.command or [], values))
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


def _with_own_port(words: list[str]) -> list[str]:
    """torchrun and accelerate meet at one fixed port by default, where two jobs would join each other."""
    port = 0
    with suppress(OSError), socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        os.environ.setdefault("PET_MASTER_PORT", str(port))
    for at, word in enumerate(words if port else ()):
        is_launch = word == "launch" and os.path.basename(words[at - 1]) == "accelerate"
        if is_launch or os.path.basename(word) in ("accelerate-launch", "accelerate.commands.launch"):
            return [*words[: at + 1], f"--main_process_port={port}", *words[at + 1 :]]  # A later one wins.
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
    # A retry gets the same random numbers, or it would carry on from its checkpoint with another split.
    earlier = [entry["entropy"] for entry in journal.read(spec) if "entropy" in entry]
    job._record(entropy=(entropy := earlier[0] if earlier else int.from_bytes(os.urandom(4))))
    seeding.seed_all(entropy, seeding.UNSEEDED_AT_IMPORT)
    training.watch_output(job)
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
