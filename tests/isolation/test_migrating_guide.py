"""Each example of the guide finds the same winner before and after its one changed line."""

import re
import subprocess
import sys

import pytest
from harness import ROOT

GUIDE = (ROOT / "docs/guides/migrating.md").read_text()
EXAMPLES = dict(re.findall(r'^```python title="with_(\w+)\.py"\n(.*?)^```', GUIDE, re.M | re.S))
# The comment that holds the old line, then the new line. A `with` of its own also takes the line inside it.
CHANGE = re.compile(r"# Before: (.*)\n(?:with isorun.*\n.*|.*isorun\..*)")


@pytest.mark.parametrize(
    "name", ["optuna", "sklearn", "executor", pytest.param("tuner", marks=pytest.mark.slow)]
)
def test_before_and_after_agree(project, name):
    before, changes = CHANGE.subn(r"\1", EXAMPLES[name])
    assert changes == 1 and "isorun." not in before
    winners = []
    for text in (before, EXAMPLES[name]):
        command = [sys.executable, project.write("example.py", text)]
        done = subprocess.run(command, cwd=project.path, env=project.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-3000:]
        winners += re.findall(r"^best: .*", done.stdout, re.M)
    assert len(winners) == 2 and winners[0] == winners[1]
