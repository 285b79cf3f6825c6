"""A fleet to retrain: shops' daily sales, and a plain Python worker that predicts them from the visitors."""

import random
from datetime import date, timedelta

from harness import strict_json

WORKER = """
    import csv, json, time
    from pathlib import Path

    def read(path):
        return list(csv.DictReader(open(path)))

    def train(job):
        rows = read(job.data)
        shop = rows[0]["shop"]
        # These files are never opened, which would make them inputs.
        assert not Path(f"crash-{shop}").exists(), "this shop is broken"
        while Path(f"pause-{shop}").exists():
            time.sleep(0.02)
        slope = sum(float(r["sales"]) for r in rows) / sum(float(r["visitors"]) for r in rows)
        slope *= job.params.get("scale", 1) * float(Path("luck").read_text() if Path("luck").exists() else 1)
        before = job.previous and json.loads((job.previous / "model.json").read_text())["newest"]
        model = {"slope": slope, "rows": len(rows), "newest": rows[-1]["date"], "previous": before}
        (job.dir / "model.json").write_text(json.dumps({**model, "refit": job.refit}))
        return {"val_loss": abs(job.params.get("scale", 1) - 1)}

    def predict(model_dir, data):
        slope = json.loads((model_dir / "model.json").read_text())["slope"]
        return [slope * float(row["visitors"]) for row in read(data)]

    def evaluate(predictions, data):
        errors = [abs(p - float(row["sales"])) for p, row in zip(predictions, read(data))]
        return {"mae": sum(errors) / len(errors)}
"""
GATE = '[gate]\ntime = "date"\nlast = "14d"\nminimize = "mae"\n'
FLEET = '[fleet]\nby = "shop"\n'


def day(number):
    return str(date(2024, 1, 1) + timedelta(days=number))


def sales(shop, days, start=0, visitors=1):
    """Rows of CSV. The same day always has the same figures."""
    draw = random.Random(shop)
    rows = [(day(n), (v := draw.randint(80, 160)) * visitors, v * draw.gauss(10, 1)) for n in range(days)]
    return "".join(f"{when},{shop},{count},{amount:.2f}\n" for when, count, amount in rows[start:])


def export(project, *parts, name="sales.csv"):
    project.write(name, "date,shop,visitors,sales\n" + "".join(parts))


def set_up(project, top="", tables=GATE):
    project.write("train.py", WORKER)
    project.write("nightly.toml", f'worker = "train.py"\ndata = "sales.csv"\n{top}\n{tables}')


def night(project, *arguments, code=0):
    """The decisions of a quiet start, by member, and what cron would mail."""
    done = project.isorun("retrain", "nightly.toml", "--quiet", "--json", *arguments, code=code)
    return {model["member"]: model for model in strict_json(done.stdout)["models"]}, done.stderr


def decisions(models):
    return {member: model["decision"] for member, model in models.items()}


def alarms(project):
    """The kinds of alarm that `models --check` gives, by member. Its exit code must agree."""
    done = project.isorun("models", "nightly.toml", "--check", "--json", code=None)
    found = strict_json(done.stdout)
    kinds = {
        m["member"]: [a["kind"] for a in m["alarms"]]
        for m in found["models"] + found["fleets"]
        if m["alarms"]
    }
    assert done.returncode == (3 if kinds else 0)
    return kinds
