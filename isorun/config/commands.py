"""Checks a command given after --, and finds the script that it runs."""

from __future__ import annotations

import ast
import itertools
import math
import os
import re
import shutil
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from isorun.config.options import suggestion
from isorun.config.space import Space
from isorun.core import placeholders, spelling
from isorun.core.scripts import is_script
from isorun.core.settings import Settings
from isorun.errors import UsageError
from isorun.system.modules import module_file

_MAX_CHOICES = 500
_SHELLS = ("sh", "bash", "dash", "zsh")


def check(settings: Settings) -> None:
    if not settings.command:
        if settings.metric_regex or settings.link:
            raise UsageError(
                f"{spelling.option('--metric-regex')} and {spelling.option('--link')} are for a command, not "
                "for a worker."
            )
        return
    used = placeholders.names_in(settings.command)
    _check_placeholders(settings, used)
    if not asks_for_job(settings):
        _check_all_used(settings, used)
    first = settings.command[0]
    if settings.backend.shares_files and not placeholders.names_in([first]) and _program(settings) is None:
        fixed = spelling.either(f"-- python {first}", f"command={['python', first]}")
        hint = f"Put its interpreter first: {fixed}" if first.endswith(".py") else "Check its name."
        raise UsageError(f"{first} is not a program that can be run. No shell is used. {hint}")
    for pattern in settings.metric_regex:
        compiled = re.compile(pattern)
        if not compiled.groupindex and compiled.groups not in (1, 2):
            raise UsageError(
                f"{spelling.option('--metric-regex')} {pattern} must capture the number, as in 'AUC is "
                "(?P<auc>[0-9.]+)'."
            )


def _check_placeholders(settings: Settings, used: set[str]) -> None:
    for name in sorted({"fold", "dir"} & settings.params.keys()):
        raise UsageError(
            f"A command's parameter cannot be called {name}, as isorun fills {{{name}}}. Rename it."
        )
    known = {*placeholders.BUILT_IN, *settings.params}
    for name in sorted(used - known):
        define = spelling.either(f"add -p {name}=VALUE", "add it to params")
        raise UsageError(
            f"The command has the unknown placeholder {{{name}}}. {suggestion(name, known)} "
            f"To define it {define}; for literal braces write {{{{{name}}}}}."
        )
    _check_switches(settings)
    folds = (settings.refit or {}).get("folds", settings.folds)
    for name, option in (("fold", "folds"), ("folds", "folds"), ("data", "data")):
        if name in used - settings.params.keys() and (folds if option == "folds" else settings.data) is None:
            raise UsageError(f"The command uses {{{name}}}, which needs {spelling.option('--' + option)}.")


def _check_all_used(settings: Settings, used: set[str]) -> None:
    for name in sorted(settings.params.keys() - used):
        raise UsageError(
            f"The command never uses the parameter {name}. Put {{{name}}} in it, or drop the parameter. "
            f"For a switch write the word {{{name}?--{name}}}, and for the items of a list {{*{name}}}."
        )
    folds = (settings.refit or {}).get("folds", settings.folds)
    if folds and "fold" not in used:
        raise UsageError(
            f"With {spelling.option('--folds')} the command must use {{fold}}, or every fold would train the "
            "same model."
        )
    if (settings.repeats or 1) > 1 and not {"repeat", "seed"} & (used - settings.params.keys()):
        raise UsageError(
            "With repeats the command must use {repeat} or {seed}, or each would train the same model."
        )


def asks_for_job(settings: Settings) -> bool:
    """Whether the script uses `isorun.current_job`, and so needs no placeholder to know its fold."""
    with suppress(OSError, SyntaxError, ValueError, UsageError), warnings.catch_warnings(action="ignore"):
        tree = ast.parse(Path(module_of(settings) or script_of(settings) or "").read_bytes())
        return any(getattr(node, "attr", getattr(node, "id", "")) == "current_job" for node in ast.walk(tree))
    return False


def _check_switches(settings: Settings) -> None:
    dimensions = Space(settings.params).dimensions
    for switch in filter(None, map(placeholders.SWITCH.fullmatch, settings.command or [])):
        if (dimension := dimensions.get(switch[1])) is None:
            continue
        values = (dimension.nth(n) for n in range(int(min(dimension.count, _MAX_CHOICES))))
        if dimension.count == math.inf or any(placeholders.meaning(v) not in (0, 1, None) for v in values):
            raise UsageError(f"{switch[0]} is a switch, so the values of {switch[1]} must be true or false.")


def _program(settings: Settings) -> str | None:
    first = (settings.command or [""])[0]
    return shutil.which(os.path.join(settings.cwd, first) if os.sep in first else first)


def script_of(settings: Settings) -> str | None:
    """The first word that names a script, which is then fingerprinted as a worker's file is."""
    first, *rest = settings.command or [""]
    words = [word for word in (first, *rest) if is_script(word)]
    if os.sep in first and not os.path.isabs(first) and "python" not in first:
        words.append(first)
    for word in words:
        if os.path.isfile(path := os.path.abspath(os.path.join(settings.cwd, word))):
            return path
    if "python" in os.path.basename(first) and rest and rest[0].endswith(".py") and "{" not in rest[0]:
        raise UsageError(f"The script {os.path.join(settings.cwd, rest[0])} does not exist. Check the path.")
    return None


def variants(settings: Settings) -> Iterator[Settings]:
    """The command cut down to each script that a shell's line or a placeholder may name.

    Examples are `sh -c 'python train.py'` and `python train_{model}.py`.
    """
    command = settings.command or []
    values = {"fold": list(range(settings.folds or 0))} | {
        name: [dimension.nth(position) for position in range(int(min(dimension.count, _MAX_CHOICES)))]
        for name, dimension in Space(settings.params).dimensions.items()
        if dimension.count < math.inf
    }
    words = [*command, *_shell_words(command)]
    for index, word in enumerate(words):
        names = sorted(placeholders.names_in([word]))
        choices = itertools.product(*(values.get(name, []) for name in names))
        for choice in itertools.islice(choices, _MAX_CHOICES if names or index >= len(command) else 0):
            for filled in placeholders.fill([word], dict(zip(names, choice, strict=True))):
                if index and words[index - 1] == "-m" and "python" in " ".join(words[:index]):
                    yield replace(settings, command=["python", "-m", filled])
                elif not index or is_script(filled):
                    yield replace(settings, command=[filled])


def _shell_words(command: list[str]) -> list[str]:
    for program, flag, line in zip(command, command[1:], command[2:], strict=False):
        if os.path.basename(program) in _SHELLS and re.fullmatch(r"-\w*c", flag):
            return re.findall(r"""[^\s;&|()<>'"]+""", line)
    return []


def module_of(settings: Settings) -> str | None:
    """The file that `python -m name` runs, if it lies in the run's folder."""
    match [word for word in settings.command or [] if word != "-u"]:
        case [program, "-m", name, *_] if "python" in os.path.basename(program):
            files = (module_file(each, [settings.cwd], False) for each in (f"{name}.__main__", name))
            return next(filter(None, files), None)
    return None


def runs_in_this_python(settings: Settings, script: str) -> bool:
    """Whether the command is plainly `python script.py`, with the interpreter and packages of isorun."""
    program = _program(settings)
    arguments = [word for word in (settings.command or [])[1:3] if word != "-u"]
    return (
        program is not None
        and script.endswith(".py")
        and bool(arguments)
        and os.path.abspath(os.path.join(settings.cwd, arguments[0])) == script
        and os.path.samefile(program, sys.executable)
        and os.path.samefile(os.path.dirname(program), os.path.dirname(sys.executable))
    )
