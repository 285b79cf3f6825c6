"""`pytest --ray`: the tests of real processes run unchanged, with every job on two real Ray nodes.

Inputs, results and checkpoints travel as on any cluster. The tests watch their jobs through files in the
project's folder and through its variables, so here the nodes share those two with the driver.
"""

import inspect
import json
import os
from contextlib import closing, contextmanager

import harness
from nodes import Cluster

# In each Python of a project: a run that names no backend gets the cluster.
_DRIVER = """
import importlib.util, json, os, sys

class Finder:
    def find_spec(self, name, path=None, target=None):
        if name != "isorun.runs.backend":
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        execute = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (execute(module), patch(module))
        return spec

def patch(backend):
    from dataclasses import replace
    fit = backend.fit

    def fit_to_the_cluster(settings, jobs):
        if settings.ray or settings.task == "call" or sys.argv[1:2] == ["probe"]:
            return fit(settings, jobs)
        with open({variables!r}, "w") as file:
            json.dump(dict(os.environ), file)
        return fit(replace(settings, ray={address!r}), jobs)

    backend.fit = fit_to_the_cluster

sys.meta_path.insert(0, Finder())
"""
# In each Ray worker on a node.
_NODE = """
if any("default_worker" in word for word in sys.orig_argv):
    import dataclasses, json, re
    from isorun.launch import local, templates

    start, environment = local.LocalLauncher.start, templates.child_environment

    def start_in_the_project(self, spec, *rest):
        names = ["cwd", "worker"] if spec.command else ["cwd"]
        moved = {{name: re.sub(r".*/isorun-node-[^/]*", "", getattr(spec, name)) for name in names}}
        start(self, dataclasses.replace(spec, **moved), *rest)

    def with_the_projects_variables(spec):
        with open({variables!r}) as file:
            theirs = {{name: value for name, value in json.load(file).items() if "RAY" not in name}}
        return theirs | environment(spec)

    local.LocalLauncher.start, templates.child_environment = start_in_the_project, with_the_projects_variables
"""
# Tests, or whole files, that are about this machine and not about the contract. Each has the reason.
_LOCAL_ONLY = {
    "tests/devices/": "Ray assigns the devices",
    "tests/launch/": "has a cluster of its own",
    "tests/platforms/": "is about this machine's libraries",
    "tests/system/test_batch_schedulers.py": "is about this machine's limits",
    "tests/child/test_templates.py": "puts stand-in libraries on this machine",
    "tests/child/test_devices.py": "needs this machine's stand-in GPUs",
    "test_a_job_that_hears_a_shutdown_before_the_parent": "reads a running attempt's files on the driver",
    "test_a_result_committed_as_the_parent_dies": "takes the template's parent for isorun itself",
    "test_suspended_time_does_not_count[--timeout]": "suspends the driver, and a node's job runs on",
    "test_a_low_process_limit": "limits the driver's processes, and not a node's",
    "test_clean_frees_a_full_disk_and_the_run_resumes[the job]": "its job would fill a node's disk",
    "test_one_child_fills_the_cache": "each node has a cache of its own",
    "no-such-program": "a node may have a program that the driver lacks",
    "test_jobs_that_overwrite_one_file": "on a node, files outside job.dir do not come back anyway",
    "test_an_edit_during_the_run_is_flagged": "its job edits the data, of which a node has a copy",
}


def why_local_only(test):
    source = inspect.getsource(test.function)
    if '"PYTHONPATH"' in source or "Machine(" in source:
        return "sets its own PYTHONPATH, which would drop the redirection to the cluster"
    return next((reason for part, reason in _LOCAL_ONLY.items() if part in test.nodeid), None)


@contextmanager
def two_nodes():
    """Until the block ends, every `Project` uses the cluster."""
    with closing(Cluster(hidden="/nothing/is/hidden")) as cluster:
        variables = cluster.path / "variables.json"
        variables.write_text(json.dumps({}))
        for name in ("head", "second"):
            cluster.add(name, startup=_NODE.format(variables=str(variables)))
        (cluster.path / "driver").mkdir()
        script = _DRIVER.format(variables=str(variables), address=cluster.address)
        (cluster.path / "driver/sitecustomize.py").write_text(script)
        path = os.pathsep.join(filter(None, [str(cluster.path / "driver"), os.environ.get("PYTHONPATH")]))
        harness.SHARED_VARIABLES.update(cluster.variables, PYTHONPATH=path)
        yield
