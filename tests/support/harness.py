"""Drives the installed command as a user would, and tracks every process that it starts."""

import json
import os
import subprocess
import sys
import textwrap
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-P", "-m", "isorun"]
# What every project's environment gets: see on_ray.py.
SHARED_VARIABLES = {}


def wait_for(condition, seconds=120):
    """Poll until `condition` returns something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s in vain"
        time.sleep(0.02)
    return value


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


def jobs_of(document):
    return [job for trial in document["trials"] for job in trial["jobs"]]


def outcomes_of(job):
    return [attempt["outcome"] for attempt in job["attempts"]]


def warnings_of(job):
    return {warning["kind"] for attempt in job["attempts"] for warning in attempt["warnings"]}


class Project:
    """A user's folder. Whatever is started from it inherits a mark, by which survivors are found."""

    def __init__(self, path):
        self.path = path
        self.mark = uuid.uuid4().hex
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("ISORUN_")}
        self.env |= {**SHARED_VARIABLES, "TEST_MARK": self.mark}

    def write(self, name, text):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    def lines(self, name):
        path = self.path / name
        return path.read_text().splitlines() if path.exists() else []

    def spawn(self, *arguments, **options):
        """Start isorun in the background. Its output goes to out.txt and err.txt."""
        with open(self.path / "out.txt", "w") as out, open(self.path / "err.txt", "w") as err:
            options = {"cwd": self.path, "env": self.env, "stdout": out, "stderr": err, **options}
            return subprocess.Popen([*COMMAND, *map(str, arguments)], stdin=subprocess.DEVNULL, **options)

    def isorun(self, *arguments, code=0, **options):
        """Run isorun to its end, and check its exit code unless `code` is None."""
        options = {"cwd": self.path, "env": self.env, "input": "", **options}
        done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)
        assert code in (None, done.returncode), (
            f"exit {done.returncode}\n{done.stdout}\n{done.stderr[-4000:]}"
        )
        return done

    def json(self, verb, *arguments, code=0, **options):
        done = self.isorun(verb, "--json", *arguments, code=code, **options)
        assert done.stdout, done.stderr
        return strict_json(done.stdout)

    def refused(self, *arguments, code=2):
        """The message of a command that must be refused, without a traceback."""
        message = self.isorun(*arguments, code=code).stderr
        assert "Traceback" not in message
        return message

    def survivors(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("TEST_MARK") == self.mark:
                    found.append(process)
        return found

    def assert_nothing_left(self, seconds=5):
        with suppress(AssertionError):
            wait_for(lambda: not self.survivors(), seconds)
        left = self.survivors()
        for process in left:
            with suppress(psutil.Error):
                process.kill()
        assert not left
