"""Checks isorun on a real GPU, with each of TensorFlow, JAX and PyTorch that is installed.

It also trains real folds of Keras, Lightning and Hugging Face's Trainer, each if it is installed, and
measures the GPU's memory between them.

Usage: python scripts/gpu_check.py [tensorflow] [jax] [torch] [keras] [lightning] [transformers]

It fills a card, so run it while nobody else needs that card; CUDA_VISIBLE_DEVICES chooses among several.
Exit 0: all passed. 1: a check failed. 2: there is no GPU, or no framework, to check.
"""

from __future__ import annotations

import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from isorun.core.hardware import CONTEXT_ALLOWANCE, MIB
from isorun.core.units import format_size
from isorun.devices import inventory, nvml
from isorun.devices.packing import DRIFT, overhead

TIME_LIMIT = 560.0
FOLDS = 3
# Each defines hold(), which keeps one piece of device memory.
FRAMEWORKS = {
    "tensorflow": """
import tensorflow as tf
def hold(size):
    with tf.device("GPU:0"):
        piece = tf.fill([size // 4], 1.0)
    assert "GPU" in piece.device and float(piece[0]) == 1
    return piece
""",
    "jax": """
import jax
def hold(size):
    return jax.numpy.ones(size // 4, "float32").block_until_ready()
""",
    "torch": """
import torch
def hold(size):
    assert torch.cuda.is_available()
    piece = torch.zeros(size, dtype=torch.uint8, device="cuda")
    torch.cuda.synchronize()
    return piece
""",
}
WORKERS = """
import os, time
from pathlib import Path
from isorun.devices import nvml

PIECE = 64 << 20
kept = []

def take(size):
    kept.extend(hold(PIECE) for _ in range(max(1, size // PIECE)))

def used():
    driver = nvml.connect()
    cards = {card.id: card for board in driver.physical_gpus() for card in board.devices}
    return driver.read(cards[os.environ["CUDA_VISIBLE_DEVICES"]]).used

def meet(job, stage):
    folder = Path(job.params["meeting"], stage)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / str(job.trial)).touch()
    deadline = time.monotonic() + 30
    while len(os.listdir(folder)) < job.params["party"]:
        assert time.monotonic() < deadline, "the jobs did not run side by side"
        time.sleep(0.05)

def fill(job):
    before = used()
    meet(job, "empty")
    take(job.params["size"])
    meet(job, "full")
    after = used()
    meet(job, "measured")
    return {"before": before, "after": after}

def back_off(job):
    take(job.batch_size(64) * job.params["size"])

def overreach(job):
    take(job.params["size"])
"""

# Each defines fit(job, x, y), which trains and saves a real model, and returns its reloaded loss.
TRAINERS = {
    "keras": """
import keras
def fit(job, x, y):
    layers = [keras.layers.Dense(1024, "relu") for _ in range(3)]
    model = keras.Sequential([keras.Input((64,)), *layers, keras.layers.Dense(1)])
    model.compile("adam", "mse")
    stop = keras.callbacks.EarlyStopping(patience=4, restore_best_weights=True)
    model.fit(x, y, validation_data=(x, y / 2), epochs=4, callbacks=[stop], verbose=0)
    model.save(job.dir / "model.keras")
    return keras.models.load_model(job.dir / "model.keras").evaluate(x, y / 2, verbose=0)
""",
    "lightning": """
import lightning, torch
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Linear(64, 4096), torch.nn.ReLU(), torch.nn.Linear(4096, 1))
    def training_step(self, batch):
        return torch.nn.functional.mse_loss(self.net(batch[0]), batch[1])
    def validation_step(self, batch):
        self.log("val_loss", self.training_step(batch))
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())
def fit(job, x, y):
    batches, held_out = (torch.utils.data.DataLoader(list(zip(x, each)), 32) for each in (y, y / 2))
    best = lightning.pytorch.callbacks.ModelCheckpoint(job.dir, monitor="val_loss")
    trainer = lightning.Trainer(max_epochs=4, callbacks=[best], logger=False, enable_progress_bar=False)
    trainer.fit(Model(), batches, held_out)
    saved = Model.load_from_checkpoint(best.best_model_path, map_location="cpu")
    return saved.training_step([torch.tensor(x), torch.tensor(y / 2)]).item()
""",
    "transformers": """
import safetensors.torch, torch, transformers
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Linear(64, 4096), torch.nn.ReLU(), torch.nn.Linear(4096, 1))
    def forward(self, x, labels):
        return {"loss": torch.nn.functional.mse_loss(self.net(x), labels)}
def fit(job, x, y):
    rows, held_out = ([{"x": a, "labels": b} for a, b in zip(x, each)] for each in (y, y / 2))
    arguments = transformers.TrainingArguments(
        job.checkpoint_dir, learning_rate=1e-3, per_device_train_batch_size=32, eval_strategy="epoch",
        save_strategy="epoch", load_best_model_at_end=True, report_to="none", disable_tqdm=True,
    )
    trainer = transformers.Trainer(Model(), arguments, train_dataset=rows, eval_dataset=held_out)
    trainer.train()
    trainer.save_model(job.dir)
    safetensors.torch.load_model(saved := Model(), job.dir / "model.safetensors")
    return saved(torch.tensor(x), torch.tensor(y / 2))["loss"].item()
""",
}
FOLD = """
def fold(job):
    import json, numpy
    before = used()
    x = numpy.random.default_rng(job.fold).normal(size=(512, 64)).astype("float32")
    loss = fit(job, x, x.mean(1, keepdims=True) * 8)
    (job.dir / "seen.log").write_text(json.dumps({"before": before, "after": used(), "loss": loss}))
"""


class Failed(Exception):
    pass


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Failed(otherwise)


class Checks:
    """One framework's checks. Each returns what it saw, or raises Failed."""

    def __init__(self, framework: str, folder: Path, found: inventory.Inventory, deadline: float) -> None:
        self.folder, self.found, self.deadline = folder, found, deadline
        self.card = min(found.devices, key=lambda card: found.read(card).used or 0)
        self.total = self.card.total or 0
        self.worker = folder / f"with_{framework}.py"
        self.framework = framework
        self.worker.write_text((FRAMEWORKS | TRAINERS)[framework] + WORKERS + FOLD)

    def run(
        self, function: str, jobs: int, *flags: object, party: int = 1, size: int
    ) -> list[dict[str, Any]]:
        params = {
            "n": ",".join(map(str, range(jobs))),
            "size": size,
            "party": party,
            "meeting": tempfile.mkdtemp(dir=self.folder),
        }
        command = [
            sys.executable,
            "-m",
            "isorun",
            "run",
            f"{self.worker}:{function}",
            "--json",
            "--device=gpu",
        ]
        command += [f"--jobs={party}", "--store=runs", *map(str, flags)]
        command += [f"--param={name}={value}" for name, value in params.items()]
        devices = self.found.devices if party > 1 and not flags else [self.card]
        environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ",".join(card.id for card in devices)}
        # Keras would look for TensorFlow even on a machine that has none.
        environment.setdefault("KERAS_BACKEND", next(filter(find_spec, FRAMEWORKS)))
        if path := environment.get("PYTHONPATH"):  # As in PYTHONPATH=. from a checkout that is not installed.
            environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, path.split(os.pathsep)))
        left = max(1, self.deadline - time.monotonic())
        try:
            done = subprocess.run(
                command, cwd=self.folder, env=environment, capture_output=True, text=True, timeout=left
            )
        except subprocess.TimeoutExpired as late:
            seen = os.fsdecode(late.stderr or b"").strip().splitlines()[-1:]
            raise Failed(f"out of time; name one framework to give it all. Last seen: {seen}") from None
        require(done.stdout, done.stderr.strip()[-600:])
        results = [job for trial in json.loads(done.stdout)["trials"] for job in trial["jobs"]]
        for job in results:
            last = job["attempts"][-1] if job["attempts"] else {}
            require(job["status"] == "succeeded", f"{last.get('message')} (log: {last.get('log')})")
            require(last["device"] == "gpu", f"a job ran on {last['device']}")
        return results

    def forked_children_see_their_own_gpu(self) -> str:
        count = len(self.found.devices)
        jobs = self.run("fill", count, party=count, size=512 * MIB)
        attempts = [job["attempts"][-1] for job in jobs]
        for attempt in attempts:
            require(attempt["start"] == "fork", f"not forked: {attempt['start_reason']}")
        require(len({attempt["gpus"][0] for attempt in attempts}) == count, "two jobs had one card")
        rises = [job["metrics"]["after"] - job["metrics"]["before"] for job in jobs]
        require(min(rises) >= 512 * MIB, "a job's memory did not appear on its own card")
        return f"{count} at once"

    def memory_returns_after_each_job(self) -> str:
        start = self.found.read(self.card).used or 0
        size = int((self.total - start - CONTEXT_ALLOWANCE) * 0.8)
        jobs = self.run("fill", 5, size=size)
        levels = [*(job["metrics"]["before"] for job in jobs), self.found.read(self.card).used or 0]
        require(all(len(job["attempts"]) == 1 for job in jobs), "a job needed a second attempt")
        require(min(job["metrics"]["after"] for job in jobs) > size * 0.9, "the jobs did not fill the card")
        require(max(levels) <= start + DRIFT, f"{format_size(max(levels) - start)} stayed behind")
        return f"five jobs of {format_size(size)}; at most {format_size(max(0, max(levels) - start))} stayed"

    def a_real_oom_backs_off(self) -> str:
        (job,) = self.run("back_off", 1, size=int(self.total * 1.1 / 64))
        steps = [(attempt["outcome"], attempt["batch_size"]) for attempt in job["attempts"]]
        # TensorFlow and JAX first try again with their memory in one piece.
        failures = [("device_oom", 64)] * (1 if self.framework == "torch" else 2)
        require(steps == [*failures, ("succeeded", 32)], f"the attempts were {steps}")
        return "batch size 64 failed, and 32 fitted"

    def packing_holds(self) -> str:
        share = (self.total - overhead(self.card)) // 2 - CONTEXT_ALLOWANCE
        jobs = self.run("fill", 2, "--gpu-memory", share, party=2, size=int(share * 0.7))
        require(all(len(job["attempts"]) == 1 for job in jobs), "a job failed within its share")
        # Far too little for NVML's watch to act on, so only the framework's own cap can stop it.
        (job,) = self.run("overreach", 1, "--gpu-memory", "512M", size=640 * MIB)
        steps = [(attempt["outcome"], attempt["gpu_memory"]) for attempt in job["attempts"]]
        require(steps[0] == ("device_oom", 512 * MIB), f"the cap did not hold: {steps}")
        return f"two jobs of {format_size(share)} shared the card, and a cap stopped a third"

    def real_folds_give_their_memory_back(self) -> str:
        start = self.found.read(self.card).used or 0
        jobs = self.run("fold", 1, f"--folds={FOLDS}", size=0)
        seen = [json.loads(Path(job["dir"], "seen.log").read_text()) for job in jobs]
        between = [*(each["before"] for each in seen), self.found.read(self.card).used or 0]
        require(min(each["after"] - each["before"] for each in seen) > 0, "a fold took none of the card")
        require(max(between) <= start + DRIFT, f"{format_size(max(between) - start)} stayed behind")
        for job, each in zip(jobs, seen, strict=True):
            score = job["metrics"].get("val_loss", job["metrics"].get("eval_loss"))
            require(math.isclose(score, each["loss"], rel_tol=0.01), f"{score} was given for {each['loss']}")
        levels = ", ".join(map(format_size, between))
        return f"up to {format_size(max(each['after'] for each in seen))} in a fold; {levels} around them"

    def all(self) -> list[Callable[[], str]]:
        if self.framework in TRAINERS:
            return [self.real_folds_give_their_memory_back]
        return [
            self.forked_children_see_their_own_gpu,
            self.memory_returns_after_each_job,
            self.a_real_oom_backs_off,
            self.packing_holds,
        ]


def installed() -> list[str]:
    """A trainer counts only with a framework that it can train on."""
    needs = {"lightning": ["torch"], "transformers": ["torch", "accelerate"]}
    found = [name for name in FRAMEWORKS if find_spec(name)]
    return found and [
        *found,
        *(name for name in TRAINERS if all(map(find_spec, [name, *needs.get(name, [])]))),
    ]


def obstacle(found: inventory.Inventory, frameworks: list[str]) -> str | None:
    if not found.devices:
        return f"There is no GPU to check: {found.why_missing}."
    if not all(card.total for card in found.devices):
        return "NVML does not report the GPU's memory here, so nothing can be checked. See `isorun doctor`."
    if not frameworks or not set(frameworks) <= set(installed()):
        return f"Install, and name, one or more of: {', '.join(FRAMEWORKS | TRAINERS)}."
    return None


def main() -> int:
    if {"-h", "--help"} & set(sys.argv):
        print(__doc__)
        return 0
    began, found = time.monotonic(), inventory.gpus()
    frameworks = sys.argv[1:] or installed()
    if trouble := obstacle(found, frameworks):
        print(trouble, file=sys.stderr)
        return 2
    devices = ", ".join(f"{card.name} ({format_size(card.total or 0)})" for card in found.devices)
    print(f"Driver {nvml.connect().driver_version()}: {devices}")
    folder, failures = Path(tempfile.mkdtemp(prefix="isorun-gpu-check-")), 0
    for framework in frameworks:
        for check in Checks(framework, folder, found, began + TIME_LIMIT).all():
            try:
                verdict, detail = "ok", check()
            except Failed as failure:
                verdict, detail, failures = "FAILED", str(failure), failures + 1
            print(f"{verdict:<7}{framework}: {check.__name__.replace('_', ' ')}: {detail}", flush=True)
    outcome = f"{failures} failed; the runs are in {folder}" if failures else "All passed"
    print(f"{outcome} ({time.monotonic() - began:.0f} s).")
    if not failures:
        shutil.rmtree(folder)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
