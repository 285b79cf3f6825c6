"""The manual's commands work, and its links lead somewhere.

In an empty folder for each page, blocks with a title are saved as that file and `sh` blocks are run.
`console` blocks need what the reader has, and take minutes: a slow test supplies that, and runs them too.
Commands in other blocks install, or need a real GPU or cluster, and have only their flags checked.
"""

import os
import re
import subprocess
import sys
from importlib.util import find_spec

import pytest
import readers
import typer
from harness import ROOT

from isorun.cli.main import app

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r'^```(\w*)(?: title="([^"]+)")?\n(.*?)^```', re.M | re.S)
# Their commands start Keras or Ray several times, or many jobs.
SLOW_PAGES = ("accelerators.md", "cluster.md", "ensembles.md", "image.md", "search.md")
# The pages of other frameworks, with the library that each needs.
LIBRARIES = {f"{name}.md": name for name in ("hydra", "lightgbm", "lightning", "transformers", "xgboost")}
LIBRARIES |= {"pytorch.md": "torch", "week.md": "torch"}


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def with_blocks(language):
    return [page for page in PAGES if f"```{language}\n" in page.read_text()]


def follow(project, page, languages):
    project.env["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    for language, title, text in BLOCK.findall(page.read_text()):
        if title:
            project.write(title, text)
        elif language in languages and not text.startswith("scripts/"):  # Those start these tests.
            options = {"cwd": project.path, "env": project.env, "input": "", "text": True}
            done = subprocess.run(["bash", "-ec", text], capture_output=True, **options)
            assert done.returncode == 0, f"{text}\n{done.stdout}\n{done.stderr[-3000:]}"


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.name in (*SLOW_PAGES, *LIBRARIES)))
        for page in with_blocks("sh")
    ],
)
def test_the_commands_run(project, page):
    if (library := LIBRARIES.get(page.name)) and not find_spec(library):
        pytest.skip(f"{library} is not installed")
    follow(project, page, {"sh"})


@pytest.mark.slow
@pytest.mark.timeout(1200)
@each(with_blocks("console"))
def test_the_commands_run_on_the_readers_files(project, page):
    follow(project, page, readers.prepare(project, page))


@each(PAGES)
def test_every_verb_and_flag_exists(page):
    verbs = typer.main.get_command(app).commands
    for verb, rest in re.findall(
        r"(?:^|`|\$ )isorun ([a-z]+)((?: -| \S+ -)[^`#\n]*)", page.read_text(), re.M
    ):
        known = {"--help", *(flag for parameter in verbs[verb].params for flag in parameter.opts)}
        assert set(re.findall(r" (--?[a-z][\w-]*)", rest.split(" -- ")[0])) <= known, (verb, rest)


@each(PAGES)
def test_every_link_has_a_target(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
