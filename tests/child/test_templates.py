"""Templates that must not be forked, and must not live on either."""

from harness import jobs_of

# As a TPU build of a framework does, this takes a lock at import and keeps it until its process ends.
TPU_BUILD = """
import fcntl, os
lock = open(os.path.join(os.path.dirname(__file__), "libtpu_lockfile"), "w")
try:
    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
except BlockingIOError:
    raise RuntimeError("The TPU is already in use by another process") from None
with open(os.path.join(os.path.dirname(__file__), "importers"), "a") as importers:
    print("job" if "ISORUN_TRIAL" in os.environ else "template", file=importers)
"""


def run_on_a_tpu_build(project, *options):
    project.write("site-packages/h5py.py", TPU_BUILD)
    project.write("w.py", "import h5py\ndef train(job): return 1")
    project.env["PYTHONPATH"] = str(project.path / "site-packages")
    jobs = jobs_of(project.json("run", "w.py", "--folds=2", "--jobs=1", *options))
    attempts = [attempt for job in jobs for attempt in job["attempts"]]
    assert [(attempt["outcome"], attempt["start"]) for attempt in attempts] == [("succeeded", "exec")] * 2
    assert "TPU's lock" in attempts[0]["start_reason"]
    return project.lines("site-packages/importers")


def test_on_a_local_tpu_no_template_imports_a_framework(project):
    chips = "from isorun.devices import inventory; inventory.tpu_chips = lambda: ['/no/such/accel0']"
    project.write("site-packages/sitecustomize.py", chips)
    project.env["ISORUN_DEVICE_LOCKS"] = str(project.path / "locks")
    assert run_on_a_tpu_build(project, "--device=tpu") == ["job", "job"]


def test_a_template_that_took_the_lock_exits_before_a_job_needs_it(project):
    assert run_on_a_tpu_build(project) == ["template", "job", "job"]


def test_a_framework_whose_internals_have_changed_is_not_forked(project):
    project.write("site-packages/jax.py", "__version__ = '9.9'")
    project.write("w.py", "import jax\ndef train(job): return 1")
    project.env["PYTHONPATH"] = str(project.path / "site-packages")
    [attempt] = jobs_of(project.json("run", "w.py"))[0]["attempts"]
    assert attempt["start"] == "exec" and "jax 9.9 has no jax._src.xla_bridge" in attempt["start_reason"]
