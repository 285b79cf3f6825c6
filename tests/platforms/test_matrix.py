"""isorun on each stack of library versions. Each case installs about 2 GB, and takes minutes."""

import re
import subprocess
import tomllib

import pytest
from harness import ROOT


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("stack", ["floors", "floors-3.13", "newest", "newest-3.13", "colab", "jax-only"])
def test_the_stack(stack):
    done = subprocess.run([ROOT / "scripts/platforms", stack], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-3000:]


def test_the_install_line_for_tpus_has_every_dependency_but_tensorflow():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    page = (ROOT / "docs/guides/install.md").read_text()
    recipe = page.partition("\npip install --no-deps .\npip install ")[2].partition("```")[0]

    def names(requirements):
        return {re.search(r"[\w-]+", requirement)[0] for requirement in requirements}

    assert names(recipe.replace("\\", "").split()) == names(dependencies) - {"tensorflow"}
