"""Loops give the same output and variables plainly and isolated, at the top of a script and in a function."""

import json
import random
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from harness import Project

HERE = Path(__file__).parent
STYLES = dict(
    re.findall(r"^## (.*?)\n(.*?)(?=^## |\Z)", (HERE / "styles.txt").read_text("utf-8"), re.M | re.S)
)


def both_ways(project, programs):
    command = [sys.executable, HERE / "both_ways.py", project.write("programs.json", json.dumps(programs))]
    done = subprocess.run(command, cwd=project.path, env=project.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    return both_ways(Project(tmp_path_factory.mktemp("styles")), STYLES)


@pytest.mark.parametrize("name", STYLES)
def test_a_style_of_loop(outcomes, name):
    for place in ("script", "function"):
        plain, isolated = outcomes[f"{name} ({place})"]
        assert "raised" not in plain
        assert isolated == plain, isolated.get("raised", place)


_START = """
import random
import numpy as np
class Box:
    pass
a, b, p, q, d, box, grid = 0, 1, [], [[]], {}, Box(), np.zeros((3, 3))
r, row, box.items, box.n = p, grid[1], q, 0
def bump():
    box.n += a
    return len(p)
"""
_NUMBERS = ["a", "b", "i", "len(p)", "box.n", "int(grid.sum())", "bump()", "random.randrange(4)", "len(d)"]
_LISTS = ["p", "q", "r", "box.items", "d.setdefault(i % 2, [])"]
_STEPS = [
    *("a = {n} + {m}", "b += {n}", "a, b = {n}, a", "box.n = {n}", "print({n}, len({x}))"),
    *("{x}.append({n})", "{x}.append({y})", "{x}.reverse()", "del {x}[:1]", "{x}.clear()"),
    *(
        "r = {x}",
        "p = list({x})",
        "q = [{x}, {n}]",
        "box.items = {x}",
        "d[{n} % 3] = {x}",
        "d.pop({n} % 3, 0)",
    ),
    *(
        "grid[{n} % 3] += {m}",
        "row[{n} % 3] = {m}",
        "row = grid[:, {n} % 3]",
        "grid = grid + 1",
        "grid = grid.T",
    ),
]
_EXITS = ["continue", "break", "raise KeyError({n})"]


def generated(chance):
    def fill(text):
        names = dict(zip("nmxy", [*chance.sample(_NUMBERS, 2), *chance.choices(_LISTS, k=2)], strict=True))
        return text.format(**names)

    def block(depth):
        lines = []
        for _ in range(chance.randint(1, 6 - 2 * depth)):
            if depth < 2 and chance.random() < 0.3:
                head = chance.choice(["if {n} % 2:", "if {n} > {m}:", "for j in range({n} % 3):"])
                lines += [fill(head), textwrap.indent(block(depth + 1), "    ")]
            else:
                lines.append(fill(chance.choice(_STEPS)))
        return "\n".join(lines + [fill(chance.choice(_EXITS))] * (depth > 0 and chance.random() < 0.3))

    loop = f"for i in each(range(3)):\n{textwrap.indent(block(0), '    ')}\nelse:\n    print('else')"
    after = "row += 1\n"
    return (
        f"{_START}try:\n{textwrap.indent(loop, '    ')}\nexcept KeyError as error:\n    print(error)\n{after}"
    )


@pytest.mark.parametrize("seeds", [range(10), pytest.param(range(10, 200), marks=pytest.mark.slow)], ids=len)
def test_generated_bodies(project, seeds):
    programs = {str(seed): generated(random.Random(seed)) for seed in seeds}
    for name, (plain, isolated) in both_ways(project, programs).items():
        assert "raised" not in plain
        assert isolated == plain, programs[name.split()[0]]
