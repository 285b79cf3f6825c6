"""Runs a user's Python program that calls isorun."""

import subprocess
import sys
import textwrap

_PREAMBLE = "import os, sys, time\nfrom pathlib import Path\nimport isorun\n"
_HELPERS = """
def refusal(function, *args, kind=isorun.UsageError, **kwargs):
    try:
        function(*args, **kwargs)
    except kind as error:
        return error
    raise AssertionError("nothing was raised")

def until(condition):
    while not condition():
        time.sleep(0.02)
"""


def start(project, source, *arguments):
    """The program has no `__main__` guard. Its output is piped."""
    (project.path / "tmp").mkdir(exist_ok=True)
    script = project.write("program.py", _PREAMBLE + _HELPERS + textwrap.dedent(source))
    env = {**project.env, "TMPDIR": str(project.path / "tmp")}
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(
        [sys.executable, script, *arguments], cwd=project.path, env=env, text=True, **pipes
    )


def finish(process, code=0):
    out, err = process.communicate()
    assert process.returncode == code, f"exit {process.returncode}\n{out}\n{err[-4000:]}"
    return subprocess.CompletedProcess(process.args, code, out, err)


def python(project, source, *arguments, code=0):
    return finish(start(project, source, *arguments), code)
