"""A pretrained model from the hub goes through a whole project: search, kill, resume, blend and predict."""

import itertools
import random

import numpy as np
import pandas as pd
import pytest
from harness import jobs_of, outcomes_of, wait_for

WORKER = """
import pandas as pd
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments

NAME = "distilbert/distilbert-base-uncased"


def train(job):
    table = pd.read_csv(job.data)
    fit, val = job.split(len(table), stratify=table.label)
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    rows = [{**tokenizer(text), "labels": label} for text, label in zip(table.text, table.label)]
    model = AutoModelForSequenceClassification.from_pretrained(NAME)
    model.distilbert.requires_grad_(False)
    arguments = TrainingArguments(
        job.checkpoint_dir, learning_rate=job.params["lr"], num_train_epochs=2, load_best_model_at_end=True,
        per_device_train_batch_size=40, eval_strategy="epoch", save_strategy="epoch",
    )
    trainer = Trainer(
        model, arguments, processing_class=tokenizer,
        train_dataset=[rows[n] for n in fit], eval_dataset=[rows[n] for n in val],
    )
    trainer.train()
    trainer.save_model(job.dir)
    job.save_oof(probabilities(job.dir, table.text[val]), y=table.label[val])


def probabilities(folder, texts):
    inputs = AutoTokenizer.from_pretrained(folder)(list(texts), padding=True, return_tensors="pt")
    with torch.no_grad():
        return AutoModelForSequenceClassification.from_pretrained(folder)(**inputs).logits.softmax(1).numpy()


def predict(model_dir, data):
    return probabilities(model_dir, pd.read_csv(data).text)
"""
THINGS = ("film", "book", "meal", "hotel", "concert", "lesson", "trip", "game", "song", "shop")
VERDICTS = (
    ("awful", "boring", "terrible", "dreadful", "poor", "bad", "dull", "horrible", "weak", "nasty"),
    ("superb", "lovely", "great", "wonderful", "good", "fine", "brilliant", "excellent", "fun", "nice"),
)


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_five_folds_of_distilbert(project):
    pytest.importorskip("transformers")
    rows = [(f"a {w} {thing}", n) for thing, n in itertools.product(THINGS, (0, 1)) for w in VERDICTS[n]]
    pd.DataFrame(random.Random(0).sample(rows, 200), columns=["text", "label"]).to_csv(project.path / "t.csv")
    project.write("new.csv", "text\na marvellous evening\na disgusting evening\n")
    project.write("w.py", WORKER)
    space = ("-p", "lr=0.001,0.003", "--sampler=grid", "--pruner=none", "--folds=5", "--jobs=1")
    search = project.spawn("search", "w.py", "--data=t.csv", "--name=r", *space)
    wait_for(lambda: list(project.path.glob("isorun-runs/r/checkpoints/*/.isorun/fit-*/0*")), 600)
    search.kill()
    search.wait()
    run = project.json("resume", "r")
    jobs = jobs_of(run)
    assert outcomes_of(jobs[0]) == ["interrupted", "succeeded"]
    assert "resumed from the checkpoint" in project.isorun("logs", "r").stdout
    for job in jobs:
        with np.load(f"{job['dir']}/oof.npz") as saved:
            [shares] = (saved[name] for name in saved.files if saved[name].shape == (40, 2))
            loss = -np.log(shares[np.arange(40), saved["y"]]).mean()
        assert job["metrics"]["eval_loss"] == pytest.approx(loss, rel=1e-3)
    project.isorun("ensemble", "r", "--name=blend")
    project.isorun("predict", "blend", "new.csv", "-o", "out.csv")
    assert list(pd.read_csv(project.path / "out.csv").iloc[:, -1] > 0.5) == [True, False]
