"""A child imports the modules that its caller does, when two folders of the import path have one name."""

import subprocess
import sys

import pytest

CALLER = """
import sys
{change}
import isorun, numpy, only_here
def where(job=None):
    import numpy, only_here
    return {{"same": int([numpy.__file__, only_here.__file__] == expected)}}
expected = [numpy.__file__, only_here.__file__]
assert isorun.call(where) == {{"same": 1}}
[job] = isorun.run(where).to_dict()["trials"][0]["jobs"]
assert job["metrics"] == {{"same": 1}} and job["attempts"][0]["start"] == "fork", job
"""


@pytest.mark.parametrize("layered", [False, True], ids=["appended by the caller", "a base environment"])
def test_a_later_folder_does_not_hide_an_installed_library(project, layered):
    project.write("later/numpy/__init__.py", "raise SystemExit('the wrong numpy')")
    project.write("later/only_here.py", "")
    change = f"sys.path.append({str(project.path / 'later')!r})"
    if layered:
        project.write("later/numpy-1.dist-info/RECORD", "numpy/__init__.py,,\nonly_here.py,,")
        project.write("startup/sitecustomize.py", f"import sys; {change}")
        project.env["PYTHONPATH"], change = str(project.path / "startup"), ""
    script = project.write("caller.py", CALLER.format(change=change))
    done = subprocess.run([sys.executable, script], cwd=project.path, env=project.env, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert b"new interpreter" not in done.stderr
