"""Variables that libraries read at import take effect in a forked child, and others force no exec."""

import pytest
from harness import jobs_of

from isorun.core import import_variables


@pytest.mark.parametrize(
    ("variable", "package"),
    [
        ("JAX_DEBUG_NANS", "jax"),
        ("KERAS_X64_MODE", "keras"),
        ("PANDAS_COPY_ON_WRITE", "pandas"),
        ("TF_PLUGGABLE_DEVICE_LIBRARY_PATH", "tensorflow"),
        ("TPU_LIBRARY_PATH", "tensorflow"),
        ("TORCH_LOGS", "torch"),
        ("NPY_DISABLE_CPU_FEATURES", "numpy"),
        ("KMP_AFFINITY", "numpy"),
    ],
)
def test_each_family_has_its_reader(variable, package):
    assert package in import_variables.readers(variable)


def test_only_a_variable_that_the_template_has_read_forces_exec(project):
    worker = """
    import os

    def train(job):
        os.environ[job.params["name"]] = "77"
        import sklearn
        return sklearn.get_config()["working_memory"]
    """
    project.write("w.py", worker)
    names = "COLOUR,JAX_ENABLE_X64,TF_XLA_FLAGS,SKLEARN_WORKING_MEMORY"
    jobs = jobs_of(project.json("run", "w.py", "-p", f"name={names}", "--jobs=1"))
    found = [(job["attempts"][0]["start"], job["metrics"]["value"]) for job in jobs]
    assert found == [*[("fork", 1024)] * 3, ("exec", 77)]


def test_a_librarys_own_variable_forces_no_exec(project):
    project.write("site-packages/jax.py", "import os\nos.environ.setdefault('OMP_WAIT_POLICY', 'passive')")
    project.write("w.py", "import importlib, numpy\ndef train(job): importlib.import_module('j' + 'ax')")
    project.env["PYTHONPATH"] = str(project.path / "site-packages")
    assert jobs_of(project.json("run", "w.py"))[0]["attempts"][0]["start"] == "fork"
