"""The contract on a real cluster of two nodes, which share no disk with the driver."""

import json
import re
import shutil
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import endings
import gpus
import pytest
from harness import ROOT, Project, jobs_of, outcomes_of, strict_json, wait_for
from nodes import Cluster, free_port

pytest.importorskip("ray")

# Each job signs in on the board, and waits there if a test holds it.
BOARD = """
import os, pathlib, time
board = pathlib.Path(os.environ.get("BOARD", "."))

def sign_in(job):
    (board / f"in.{job.trial}.{job.fold}.{job.attempt}.{os.environ.get('NODE')}").touch()

def wait_until(name):
    while not (board / name).exists():
        time.sleep(0.02)
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with closing(Cluster(hidden=tmp_path_factory.getbasetemp())) as cluster:
        cluster.add("head")
        cluster.add("second")
        yield cluster


@pytest.fixture
def driver(project, cluster):
    """A project that may use the cluster. The test fails if it leaves anything there."""
    project.env |= cluster.variables
    project.write("board.py", BOARD)
    yield project
    wait_for(lambda: not cluster.leftovers() and not cluster.state()["held"] + cluster.state()["asked"], 60)
    shutil.rmtree(cluster.board)
    cluster.board.mkdir()


def signed_in(cluster):
    """The trial, fold, attempt and node of each job that has begun."""
    return [tuple(path.name.split(".")[1:]) for path in cluster.board.glob("in.*")]


def finished(process, project, code=0):
    assert process.wait() == code, project.lines("err.txt")[-30:]
    return strict_json((project.path / "out.txt").read_text())


@pytest.fixture(scope="module")
def table(cluster, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("endings"))
    project.env |= cluster.variables
    return project, endings.run_table(project, "--ray", cluster.address)


@pytest.mark.parametrize(("way", "outcome", "words"), [*endings.WAYS, *endings.HANGS])
def test_each_ending_has_its_name(table, way, outcome, words):
    endings.check(table[1][way], outcome, words)


def test_each_attempt_is_a_fresh_fork_and_nothing_is_left(table, cluster):
    project, jobs = table
    attempts = [attempt for job in jobs.values() for attempt in job["attempts"]]
    assert len({attempt["pid"] for attempt in attempts}) == len(attempts)
    assert {attempt["start"] for attempt in attempts} == {"fork"}
    failed = jobs["raises"]
    assert not Path(failed["dir"]).exists()
    assert Path(failed["attempts"][0]["log"]).with_name("files").joinpath("half-a-model").exists()
    project.assert_nothing_left()
    wait_for(lambda: not cluster.leftovers())


def test_inputs_reach_each_node_once_and_results_come_back(driver, cluster):
    driver.write("data/rows.txt", "1 2 3")
    driver.write("vocabulary.txt", "word")
    driver.write("plugins/__init__.py", "")
    driver.write("plugins/late.py", "FACTOR = 10")
    driver.write(
        "train.py",
        f"""
        import importlib, json, os, signal, sys, board, unittest

        def train(job):
            with unittest.TestCase().assertRaises(FileNotFoundError):
                open({str(driver.path / "vocabulary.txt")!r})
            assert "ray" not in sys.modules and not signal.pthread_sigmask(signal.SIG_BLOCK, [])
            print("begun with", open("vocabulary.txt").read())
            job.report(0, loss=0.5)
            board.sign_in(job)
            board.wait_until("go")
            rows = job.data / "rows.txt"
            facts = dict(os.environ, copy=rows.stat().st_ctime_ns)
            (job.dir / "deep").mkdir()
            (job.dir / "deep/facts.json").write_text(json.dumps(facts))
            (job.dir / "best").symlink_to(job.dir / "deep")
            plugin = importlib.import_module("plugins.late")
            return sum(map(int, rows.read_text().split())) * plugin.FACTOR
        """,
    )
    driver.env["SECRET"] = "only-on-the-driver"
    options = ["--folds", 9, "--data", "data", "--watch", "vocabulary.txt", "--name", "x", "--json"]
    process = driver.spawn("run", "train.py", *options, "--ray", cluster.address)
    wait_for(lambda: len(signed_in(cluster)) == 4)
    assert cluster.state()["held"] == [{"CPU": 1}] * 4
    assert cluster.state()["asked"] == [{"CPU": 1}] * 5
    wait_for(lambda: sum("begun with word" in line for line in driver.lines("err.txt")) == 4)
    wait_for(lambda: driver.lines("isorun-runs/x/attempts/trial-0/fold-0.1/output.log"))
    (cluster.board / "go").touch()

    jobs = jobs_of(finished(process, driver))
    assert [job["metrics"] for job in jobs] == [{"value": 60}] * 9
    facts = [json.loads(Path(job["dir"], "best/facts.json").read_text()) for job in jobs]
    assert sorted(node for node, _ in {(each["NODE"], each["copy"]) for each in facts}) == ["head", "second"]
    assert all("SECRET" not in each and each["CUDA_VISIBLE_DEVICES"] == "" for each in facts)
    assert Path(jobs[0]["attempts"][0]["log"]).read_text() == "begun with word\n"
    for path in filter(Path.is_file, driver.path.rglob("*")):
        assert cluster.token.encode() not in path.read_bytes()


def test_a_grid_scores_as_it_does_locally(driver, cluster):
    driver.write(
        "train.py",
        """
        import random
        import numpy as np

        def train(job):
            x = np.random.normal(size=(200, job.params["width"]))
            weights = np.linalg.lstsq(x, np.random.normal(size=200), rcond=None)[0]
            return {"score": float(weights.sum()) + random.random()}
        """,
    )
    line = ["run", "train.py", "-p", "width=3,30", "--folds", 3, "--seed", 7, "--threads", 1]
    here, there = (jobs_of(driver.json(*line, *where)) for where in ([], ["--ray", cluster.address]))
    assert [job["metrics"] for job in there] == [job["metrics"] for job in here]
    assert len({job["metrics"]["score"] for job in here}) == 6


@pytest.mark.slow
def test_a_retry_carries_on_from_its_checkpoint_and_idle_slots_go_back(driver, cluster):
    driver.write(
        "train.py",
        """
        import os, signal, board

        def train(job):
            saved = job.checkpoint_dir / "epoch"
            if job.fold == 0 and job.attempt == 1:
                saved.write_text("7")
                os.kill(os.getpid(), signal.SIGKILL)
            if job.fold == 0:
                board.sign_in(job)
                board.wait_until("go")
            return int(saved.read_text()) if saved.exists() else 0
        """,
    )
    options = ["--folds", 4, "--retry-delay", 0, "--json", "--ray", cluster.address]
    process = driver.spawn("run", "train.py", *options)
    wait_for(lambda: signed_in(cluster) and len(cluster.state()["held"]) == 1)
    (cluster.board / "go").touch()
    jobs = jobs_of(finished(process, driver))
    assert outcomes_of(jobs[0]) == ["killed", "succeeded"]
    assert [job["metrics"]["value"] for job in jobs] == [7, 0, 0, 0]


@pytest.mark.parametrize(
    ("number", "code", "where"), [(signal.SIGKILL, -9, "off"), (signal.SIGINT, 130, None)]
)
@pytest.mark.slow
def test_the_children_stop_with_the_driver_and_the_run_resumes(driver, cluster, number, code, where):
    driver.write(
        "train.py",
        """
        import subprocess, board

        def train(job):
            if job.fold >= 2 and job.attempt == 1:
                subprocess.Popen(["sleep", "600"], start_new_session=True)
                board.sign_in(job)
                board.wait_until("never")
            return job.fold
        """,
    )
    process = driver.spawn("run", "train.py", "--folds", 6, "--name", "x", "--ray", cluster.address)
    wait_for(lambda: len(signed_in(cluster)) == 4)
    process.send_signal(number)
    assert process.wait() == code
    wait_for(lambda: not cluster.leftovers() and "sleep" not in names(cluster.processes()))
    jobs = jobs_of(driver.json("resume", "x", *(["--ray", where] if where else [])))
    assert list(map(outcomes_of, jobs)) == [["succeeded"]] * 2 + [["interrupted", "succeeded"]] * 4


def names(processes):
    return {process.as_dict(["name"])["name"] for process in processes if process.is_running()}


@pytest.mark.slow
def test_pruning_works(driver, cluster):
    driver.write(
        "train.py",
        """
        def train(job):
            for step in range(20):
                job.report(step, score=-job.trial)
            return {"score": -job.trial}
        """,
    )
    line = ["search", "train.py", "-p", "x=0..1", "--trials", 10, "--maximize", "score", "--jobs", 2]
    document = driver.json(*line, "--sampler", "random", "--pruner", "median", "--ray", cluster.address)
    assert document["best"] == 0
    assert outcomes_of(jobs_of(document)[-1]) == ["pruned"]


@pytest.mark.slow
def test_a_big_file_comes_back_intact_in_little_memory(driver, cluster):
    script = [
        sys.executable,
        ROOT / "scripts/benchmarks/cluster_transfer.py",
        "--ray",
        cluster.address,
        "--size",
        "256M",
    ]
    done = subprocess.run([*script, "--json"], env=driver.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    figures = json.loads(done.stdout)
    assert figures["intact"] and figures["bytes"] == 256 << 20
    assert figures["growth"] < 128 << 20


def test_a_command_gets_its_script_and_its_links(driver, cluster):
    driver.write("tables/rows.txt", "4")
    driver.write("legacy.sh", 'echo "score: $(cat tables/rows.txt)$1"; echo "$NODE" > model.txt')
    options = ["--folds", 2, "--link", "tables", "--ray", cluster.address]
    jobs = jobs_of(driver.json("run", *options, "--", "sh", "legacy.sh", "{fold}"))
    assert [job["metrics"] for job in jobs] == [{"score": 40}, {"score": 41}]
    assert Path(jobs[0]["dir"], "model.txt").read_text().strip() in ("head", "second")


@pytest.mark.slow
def test_models_that_are_saved_to_one_path_come_back(driver, cluster):
    def saved(document, name):
        return [Path(job["dir"], name).read_text().strip() for job in jobs_of(document)]

    driver.write("w.py", "def train(job): open('model.pkl', 'w').write(str(job.params['x']))")
    done = driver.json("run", "w.py", "-p", "x=1,2,3,4,5", "--ray", cluster.address)
    assert saved(done, "model.pkl") == list("12345")
    line = ("--name", "r", "-p", "x=1,2,3,4", "--", "sh", "-c", "sleep 3; echo $0 > model.bin", "{x}")
    assert "model.bin" in driver.json("run", "--ray", cluster.address, *line, code=1)["reason"]
    assert saved(driver.json("resume", "r", "--jobs", 1), "model.bin") == list("1234")


def test_nodes_run_the_stored_code(driver, cluster):
    worker = """
        import board
        def train(job):
            board.sign_in(job)
            board.wait_until("go")
            import helper
            return helper.SCORE
        """
    driver.write("train.py", worker)
    helper = driver.write("helper.py", "SCORE = 1")
    process = driver.spawn("run", "train.py", "--folds", 3, "--jobs", 1, "--json", "--ray", cluster.address)
    wait_for(lambda: signed_in(cluster))
    helper.write_text("SCORE = 22")
    (driver.path / "train.py").unlink()
    (cluster.board / "go").touch()
    assert [list(job["metrics"].values()) for job in jobs_of(finished(process, driver))] == [[1]] * 3


def test_the_scripts_that_a_parameter_chooses_are_sent(driver, cluster):
    for score in (1, 2):
        driver.write(f"model_{score}.sh", f"echo score: {score}")
    run = driver.json("run", "-p", "model=1,2", "--ray", cluster.address, "--", "sh", "model_{model}.sh")
    assert [job["metrics"] for job in jobs_of(run)] == [{"score": 1}, {"score": 2}]


@pytest.mark.slow
def test_retrain_trains_and_scores_there_and_publishes_here(driver, cluster):
    driver.write(
        "train.py",
        """
        import os

        assert "NODE" in os.environ

        def train(job):
            (job.dir / "slope").write_text(job.data.read_text())

        def predict(model_dir, data):
            return [int((model_dir / "slope").read_text()) * int(x) for x in data.read_text().split()[1:]]

        def evaluate(predictions, data):
            return {"error": abs(float(sum(predictions)) - 9)}
        """,
    )
    driver.write("holdout.csv", "x\n1\n2\n")
    driver.write(
        "nightly.toml",
        f"""
        worker = "train.py"
        data = "slope.txt"
        ray = "{cluster.address}"
        gate = {{holdout = "holdout.csv", minimize = "error"}}
        publish = {{path = "live"}}
        """,
    )
    for slope, decision in (("2", "promoted"), ("7", "rejected")):
        driver.write("slope.txt", slope)
        assert decision in driver.isorun("retrain", "nightly.toml", code=None).stdout
    assert [path.read_text() for path in (driver.path / "live").rglob("slope")] == ["2"]


@pytest.mark.slow
def test_predict_sends_the_models_out(driver, cluster):
    driver.write("new.csv", "x\n1\n2\n")
    driver.write(
        "train.py",
        """
        import os

        def train(job):
            (job.dir / "slope").write_text(str(job.fold))

        def predict(model_dir, data):
            assert "NODE" in os.environ
            return [int((model_dir / "slope").read_text()) * int(x) for x in data.read_text().split()[1:]]
        """,
    )
    driver.isorun("run", "train.py", "--folds", 3, "--name", "x")
    driver.isorun("predict", "x", "new.csv", "--average", "-o", "out.csv", "--ray", cluster.address)
    assert [float(line.split(",")[-1]) for line in driver.lines("out.csv")[1:]] == [1, 2]


@pytest.mark.slow
def test_a_function_from_python_runs_there_with_no_ray_in_the_caller(driver, cluster):
    script = f"""
        import os, sys, board, isorun

        def train(job):
            board.sign_in(job)
            return {{"elsewhere": float("NODE" in os.environ)}}

        result = isorun.run(train, folds=2, ray={cluster.address!r})
        assert [job.metrics for job in result.trials[0].jobs] == [{{"elsewhere": 1}}] * 2
        assert "ray" not in sys.modules
        """
    command = [sys.executable, driver.write("script.py", script)]
    subprocess.run(command, cwd=driver.path, env=driver.env, check=True)
    assert len(signed_in(cluster)) == 2


@pytest.mark.slow
def test_jobs_share_the_gpus_that_ray_grants(driver, cluster):
    cards = cluster.path / "cards"
    cards.mkdir()
    (cards / "machine.json").write_text(json.dumps({"cards": gpus.TWO_CARDS}))
    startup = f"sys.path.append({str(gpus.STANDINS)!r})\n{(gpus.STANDINS / 'sitecustomize.py').read_text()}"
    startup += "import driver; driver.Nvml.nvmlShutdown = lambda self: 0  # Ray calls this.\n"
    cluster.add("gpu", cpus=8, gpus=2, startup=startup, STANDIN_GPUS=str(cards))
    driver.write(
        "train.py",
        """
        import os, board, driver

        def train(job):
            driver.allocate(6 << 30)
            board.sign_in(job)
            board.wait_until("go")
            return int(os.environ["CUDA_VISIBLE_DEVICES"])
        """,
    )
    options = ["--folds", 4, "--gpu-memory", "6G", "--json", "--ray", cluster.address]
    process = driver.spawn("run", "train.py", *options)
    wait_for(lambda: len(signed_in(cluster)) == 4 or process.poll() is not None)
    held = cluster.state()["held"]
    (cluster.board / "go").touch()
    process.wait()
    cluster.kill("gpu")
    wait_for(lambda: cluster.state()["nodes"] == 2)
    jobs = jobs_of(finished(process, driver))
    assert sorted(job["metrics"]["value"] for job in jobs) == [0, 0, 1, 1]
    assert sorted(job["attempts"][0]["gpus"] for job in jobs) == [["0"], ["0"], ["1"], ["1"]]
    assert held == [{"CPU": 1, "GPU": 0.5}] * 4


def test_a_wrong_address_token_or_device_is_refused(driver, cluster):
    driver.write("train.py", "def train(job): pass")
    line = ["run", "train.py", "--ray"]
    assert "No Ray cluster answers" in driver.refused(*line, f"127.0.0.1:{free_port()}")
    assert "Each job needs 3 GPUs" in driver.refused(*line, cluster.address, "--gpus", 3)
    driver.env["RAY_AUTH_TOKEN"] = "0" * 64
    message = driver.refused(*line, cluster.address)
    assert "do not agree on a token" in message and "0" * 64 not in message
    assert not (driver.path / "isorun-runs").exists()


@pytest.mark.slow
def test_a_worker_and_its_modules_on_pythonpath_reach_the_nodes(driver, cluster):
    driver.write("src/forecast/__init__.py", "")
    driver.write("src/forecast/train.py", "import scale\ndef train(job): return 7 * scale.FACTOR")
    driver.write("lib/scale.py", "FACTOR = 6")
    driver.env["PYTHONPATH"] = f"src:{driver.path / 'lib'}"
    [job] = jobs_of(driver.json("run", "forecast.train:train", "--ray", cluster.address))
    assert job["metrics"] == {"value": 42}


@pytest.mark.slow
def test_a_full_disk_leaves_out_its_node_and_the_last_one_stops_the_run(driver, cluster):
    driver.write(
        "train.py",
        """
        import os, board

        def train(job):
            (board.board / os.environ["NODE"]).touch()
            board.wait_until("head"), board.wait_until("second")
            if job.params["full"] in (os.environ["NODE"], "all"):
                with open("/dev/full", "w") as file:
                    file.write("weights")
        """,
    )
    line = ["run", "train.py", "--folds", 8, "--retries", 0, "--ray", cluster.address]
    done = driver.isorun(*line, "-p", "full=second", "--json")
    jobs = jobs_of(strict_json(done.stdout))
    assert {job["status"] for job in jobs} == {"succeeded"}
    assert sum(len(job["attempts"]) - 1 for job in jobs) in (1, 2)
    assert done.stderr.count("a node is left out. The disk of the node") == 1
    message = driver.isorun(*line, "-p", "full=all", "--name", "x", code=1).stderr
    assert "every node that could run a job is left out. The disk of the node" in message
    assert {job["status"] for job in jobs_of(driver.json("show", "x", code=None))} == {"pending"}


@pytest.mark.slow
def test_a_search_outlives_a_node_and_uses_one_that_joins(driver, cluster):
    driver.write(
        "train.py",
        """
        import board

        def train(job):
            board.sign_in(job)
            if job.trial:
                board.wait_until("go")
            (job.dir / "model").write_text(f"{job.trial} {job.fold}")
            return {"score": job.params["x"]}
        """,
    )
    line = ["search", "train.py", "-p", "x=0..1", "--trials", 3, "--folds", 5, "--maximize", "score"]
    process = driver.spawn(*line, "--pruner", "none", "--retry-delay", 0, "--json", "--ray", cluster.address)
    wait_for(lambda: len(signed_in(cluster)) == 9)
    doomed = {job[:2] for job in signed_in(cluster) if job[3] == "second" and job[0] != "0"}
    cluster.kill("second")
    cluster.add("third")
    wait_for(lambda: sum(job[3] == "third" for job in signed_in(cluster)) == 2)
    (cluster.board / "go").touch()

    document = finished(process, driver)
    assert len(doomed) == 2 and len(signed_in(cluster)) == 17
    assert [trial["status"] for trial in document["trials"]] == ["succeeded"] * 3
    for trial in document["trials"]:
        for job in trial["jobs"]:
            place = (str(trial["number"]), str(job["fold"]))
            assert outcomes_of(job) == ["lost"] * (place in doomed) + ["succeeded"]
            assert Path(job["dir"], "model").read_text() == " ".join(place)


@pytest.mark.slow
def test_a_node_with_another_isorun_is_refused(driver, cluster):
    driver.write("train.py", "def train(job): pass")
    cluster.add("old", startup="import isorun; isorun.__version__ = '0.0.1'")
    message = driver.refused("run", "train.py", "--ray", cluster.address)
    cluster.kill("old")
    assert re.search(r"has isorun 0\.0\.1 \(source \w{8}\), and this machine has isorun", message)


@pytest.mark.slow
def test_stop_ends_a_trial_and_then_the_run_on_the_nodes(driver, cluster):
    driver.write(
        "train.py",
        """
        import board

        def train(job):
            board.sign_in(job)
            board.wait_until("go")
            return job.params["n"]
        """,
    )
    options = ["-p", "n=1,2", "--name", "x", "--json", "--ray", cluster.address]
    process = driver.spawn("run", "train.py", *options)
    wait_for(lambda: len(signed_in(cluster)) == 2, 120)
    assert [trial["status"] for trial in driver.json("stop", "x:0")["trials"]] == ["pruned", "running"]
    assert driver.json("stop", "x")["status"] == "stopped"
    stopped = jobs_of(finished(process, driver, code=1))
    assert list(map(outcomes_of, stopped)) == [["pruned"], ["interrupted"]]
    driver.assert_nothing_left()
    (cluster.board / "go").touch()
    assert [trial["status"] for trial in driver.json("resume", "x")["trials"]] == ["pruned", "succeeded"]
