"""What training, the holdout, the served model and a kill show reaches the decision and the alarms."""

import json
import signal
import time

import nightly
import pytest
from harness import wait_for
from shops import FLEET, GATE, WORKER, alarms, export, night, sales, set_up

import isorun
from isorun.retraining.alarms import stopped


@pytest.fixture
def here(project, monkeypatch):
    monkeypatch.chdir(project.path)
    return project


def retrain(**options):
    return isorun.retrain("nightly.toml", quiet=True, **options).models[0]


def kinds():
    return [alarm["kind"] for alarm in isorun.models("nightly.toml").models[0]["alarms"]]


def with_line(project, line):
    project.write(
        "train.py", WORKER.replace("        rows = read(job", f"        {line}\n        rows = read(job")
    )


def test_a_doubt_holds_until_it_is_promoted_and_a_warning_is_mailed_once(project):
    set_up(project, tables="")
    export(project, sales("a", 5))
    with_line(project, 'job.warn(f"{time.time_ns()} rows are odd"); job.warn("a bad join", "doubt")')
    models, mail = night(project, code=3)
    assert "doubt: a bad join" in models[None]["reason"] and "rows are odd" in mail
    isorun.promote(project.path / "nightly.toml")
    models, mail = night(project, "--force")
    assert (models[None]["decision"], len(models[None]["warnings"]), mail) == ("promoted", 2, "")
    assert [each["kind"] for each in nightly.manifest(project)["warnings"]] == ["doubt", "worker"]


def test_a_holdout_is_checked_and_rows_that_were_trained_on_do_not_count(here):
    nightly.set_up(here, '[params]\nscale = 1\n[checks]\ntarget = "y"')
    clean = retrain()["score"]
    here.write("holdout.csv", "\n".join([*here.lines("holdout.csv"), *here.lines("train.csv")[1:61], ""]))
    model = retrain()
    assert (model["score"], model["live_score"], model["holdout_rows"]) == (clean, clean, 300)
    here.write("holdout.csv", nightly.rows(40, 5))
    assert "in the holdout, there are 40 rows, against 360" in retrain()["reason"]
    isorun.accept("nightly.toml")
    assert retrain()["decision"] == "promoted"


def test_the_served_model_is_scored_on_new_rows_and_a_shock_alarms_once(here):
    set_up(here, "refit = true", GATE + '[checks]\nskip = ["scale"]\n[publish]\nprometheus = "m.prom"')
    rows = [line.split(",") for line in sales("a", 75).splitlines()]
    for row in rows[60:65]:
        row[3] = f"{float(row[3]) * 2.5:.2f}"
    found = []
    for days in (60, 65, 70):
        export(here, *(",".join(row) + "\n" for row in rows[:days]))
        found.append((model := retrain(), kinds()))
    assert [(model["decision"], kinds) for model, kinds in found] == [
        *(("promoted", []), ("held", ["held", "degraded"]), ("kept", []))
    ]
    slope = json.loads((here.path / "live/model/model.json").read_text())["slope"]
    errors = [abs(slope * float(row[2]) - float(row[3])) for row in rows[60:70]]
    assert (model["served_score"], model["served_rows"]) == (pytest.approx(sum(errors) / 10), 10)
    gauges = dict(line.rsplit(" ", 1) for line in here.lines("m.prom"))
    assert float(gauges['isorun_model_served_metric{metric="mae",model="nightly"}']) == model["served_score"]
    assert (
        float(gauges['isorun_model_metric{metric="mae",model="nightly",of="gated"}']) == model["live_score"]
    )


@pytest.mark.slow
def test_shifted_labels_are_held_each_night_until_the_export_is_right(here):
    set_up(here, "refit = true", GATE + '[checks]\ntarget = "sales"')
    rows = [line.rsplit(",", 1) for line in sales("a", 64).splitlines()]
    found = []
    for days, shift in ((60, 0), (61, 1), (62, 1), (63, 0)):
        export(here, *(f"{rows[day][0]},{rows[day + shift][1]}\n" for day in range(days)))
        found.append((retrain()["decision"] in ("promoted", "kept"), kinds()))
    assert found == [(True, []), (False, ["held"]), (False, ["held"]), (True, [])]
    held = json.loads((here.path / "live.versions/v2/manifest.json").read_text())["profile"]
    assert "'sales' has changed" in held["moved_labels"] and "order" not in held["columns"]["sales"]


def test_late_labels_a_worse_refit_and_the_user_s_own_parameters(here):
    set_up(here, "refit = true", f'[params]\nencoding = "onehot"\ndrop = 0.2\n{GATE}gap = "3d"')
    with_line(here, 'job.params["encoding"], job.params["drop"]')
    unlabelled = "".join(line.rpartition(",")[0] + ",\n" for line in sales("a", 63, 60).splitlines())
    export(here, sales("a", 60), unlabelled)
    model = retrain()
    assert (model["decision"], model["holdout_rows"], model["warnings"]) == ("promoted", 14, [])
    assert json.loads((here.path / "live/model/model.json").read_text())["rows"] == 60
    here.write(
        "train.py",
        (here.path / "train.py").read_text().replace("slope *= ", "slope *= (1 + job.refit / 2) * "),
    )
    model = retrain()
    assert nightly.brief(model) == ("rejected", 2, 1) and model["refit_score"] > 3 * model["score"]


def test_retraining_that_keeps_being_killed(project):
    set_up(project, tables='[publish]\non_failure = ["sh", "-c", "cat >> told"]')
    export(project, sales("a", 5))
    night(project)
    with_line(project, 'open("started", "w"); Path("go").exists() or time.sleep(600)')
    for sent, expected in ((signal.SIGTERM, {}), (signal.SIGKILL, {None: ["unfinished"]})):
        process = project.spawn("retrain", "nightly.toml", "--quiet")
        wait_for((project.path / "started").exists)
        assert alarms(project) == {}, "the start that is running does not count"
        process.send_signal(sent)
        process.wait()
        (project.path / "started").unlink()
        assert alarms(project) == expected and len(project.lines("told")) == 1
    project.write("go", "")
    assert "2 starts were killed" in night(project)[1]
    assert alarms(project) == {} and len(project.lines("told")) == 2


@pytest.mark.parametrize("line", ['on_promote = ["false"]', "kep = 3", "keep = "])
def test_on_failure_runs_for_a_failed_deployment_and_a_bad_file(project, line):
    set_up(project, tables=f'[publish]\non_failure = [\n"touch", "told"]\n{line}')
    export(project, sales("a", 5))
    project.isorun("retrain", "nightly.toml", code=0 if "promote" in line else 2)
    assert (project.path / "told").exists()


def test_a_start_in_the_future_is_an_alarm():
    now = time.time()
    assert [len(list(stopped([now - 86_400, now + ahead], None, now))) for ahead in (60, 4e7)] == [0, 1]


def test_a_fleet_of_partitions_an_odd_member_and_a_damaged_copy(project):
    worker = WORKER.replace(
        "list(csv.DictReader(open(path)))",
        "[r for p in sorted(path.iterdir()) for r in csv.DictReader(open(p))]",
    )
    project.write("train.py", worker)
    project.write("nightly.toml", f'worker = "train.py"\ndata = "sales"\n{FLEET}')
    odd = "\x1b[31mred"
    for start in (0, 20):
        export(
            project, *(sales(shop, start + 20, start) for shop in ("red", odd)), name=f"sales/{start:02}.csv"
        )
    assert night(project)[0].keys() == {"red", odd}
    assert json.loads((project.path / "live/red/model/model.json").read_text())["rows"] == 40
    next(project.path.glob("isorun-runs/.data/*/red-*/data/sales/20.csv")).unlink()
    assert {model["decision"] for model in night(project)[0].values()} == {"unchanged"}
    export(project, sales("red", 40, 20), sales(odd, 40, 20, visitors=100), name="sales/20.csv")
    member = night(project, code=3)[1].split("--member=")[1].split()[0]
    assert isorun.accept(project.path / "nightly.toml", member.strip("'")).models[0]["member"] == odd
