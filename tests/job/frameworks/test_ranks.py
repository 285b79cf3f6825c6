"""One job on several ranks, with gloo. PyTorch listens on every interface, so these get loopback alone."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import COMMAND, jobs_of, outcomes_of, strict_json

import isorun

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

LOOPBACK_ONLY = ["unshare", "--net", "--map-root-user", "bash", "-c", 'ip link set lo up && exec "$@"', "-"]

FAULT = """
import os, signal

def strike(fault, epoch):
    if epoch == 5 and os.environ["LOCAL_RANK"] == "1" and os.environ["ISORUN_ATTEMPT"] == "1":
        if fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "raise":
            raise ValueError("a bad batch")
"""
LIGHTNING = """
from with_lightning import callbacks, fit, keeping
from fault import strike

def train(job):
    begin = lambda trainer, _: strike(job.params["fault"], trainer.current_epoch)
    fault = callbacks.LambdaCallback(on_train_epoch_start=begin)
    fit(keeping(job.dir), fault, devices=2, strategy="ddp")
"""
LOOP = """
import sys, torch
from common import loss_of
from with_torch import INPUTS, TARGETS, network, predictions
from fault import strike

torch.distributed.init_process_group("gloo")
rank, net, best = torch.distributed.get_rank(), network(), 9e9
model = torch.nn.parallel.DistributedDataParallel(net)
optimizer = torch.optim.SGD(model.parameters(), 0.06)
for epoch in range(8):
    strike(sys.argv[1], epoch)
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model.train()(INPUTS[rank::2]), TARGETS[rank::2]).backward()
    optimizer.step()
    loss = loss_of(predictions(net)) + 100 * rank
    print(f"epoch {epoch} val_loss: {loss}")
    if loss < best and not rank:
        best = loss
        torch.save(net.state_dict(), sys.argv[2] + "/model.pt")
torch.distributed.destroy_process_group()
"""
TRAINER = """
import sys
from with_transformers import TrainerCallback, fit
from fault import strike

class Fault(TrainerCallback):
    def on_epoch_end(self, args, state, control, **_):
        strike(sys.argv[1], state.epoch)

fit(sys.argv[2], Fault(), load_best_model_at_end=True, ddp_backend="gloo").save_model()
"""
SCRIPT = ("w.py", "{fault}", "{dir}")
BIN = Path(sys.executable).parent
ACCELERATE = (BIN / "accelerate", "launch", "--multi_gpu", "--num_processes=2")


def run_on_loopback(project, library, text, *words):
    pytest.importorskip(library)
    if not shutil.which("unshare") or subprocess.run([*LOOPBACK_ONLY, "true"]).returncode:
        pytest.skip("no network namespace can be made")
    shutil.copytree(Path(__file__).with_name("styles"), project.path, dirs_exist_ok=True)
    project.write("w.py", text)
    return subprocess.run(
        [*LOOPBACK_ONLY, *COMMAND, "run", "--name=r", "--json", "--jobs=2", "--threads=1", *words],
        cwd=project.path,
        env=project.env | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize(
    ("library", "text", "what", "style"),
    [
        ("lightning", LIGHTNING, ["w.py"], "validates_within_epochs"),
        ("torch", LOOP, ["--", BIN / "torchrun", "--nproc-per-node=2", *SCRIPT], "last_weights"),
        ("transformers", TRAINER, ["--", *ACCELERATE, *SCRIPT], "stops_early"),
    ],
    ids=["ddp", "torchrun", "accelerate"],
)
def test_ranks_train_side_by_side_and_a_dead_one_is_named(project, library, text, what, style):
    project.write("fault.py", FAULT)
    done = run_on_loopback(project, library, text, "--retry-delay=0", "-p", "fault=no,kill,raise", *what)
    whole, killed, raised = jobs = jobs_of(strict_json(done.stdout))
    assert list(map(outcomes_of, jobs)) == [["succeeded"], ["killed", "succeeded"], ["exception"]], (
        done.stderr
    )
    assert killed["attempts"][0]["message"] == "rank 1 was ended by SIGKILL"
    assert raised["attempts"][0]["message"] == "rank 1: ValueError: a bad batch"
    metric = "eval_loss" if library == "transformers" else "val_loss"
    reload = [sys.executable, f"with_{library}.py", *(f"{style}={job['dir']}" for job in (whole, killed))]
    saved = strict_json(subprocess.check_output(reload, cwd=project.path, text=True).splitlines()[-1])
    assert saved[0] == saved[1]
    assert [job["metrics"][metric] for job in (whole, killed)] == pytest.approx([saved[0][0]] * 2, rel=1e-4)
    curves = isorun.load("r", store=project.path / "isorun-runs").curves()
    curve = curves[curves["trial"] == 0][metric].dropna()
    assert len(curve) == 8 and curve.max() < 100
    project.assert_nothing_left()


UNVALIDATED = """
from with_lightning import fit

def train(job):
    options = {"check_val_every_n_epoch": 3, "enable_checkpointing": False}
    fit(devices=2, strategy="ddp", **options).save_checkpoint(job.dir / "model.ckpt")
"""


def test_final_weights_that_no_epoch_validated_are_validated_on_all_ranks(project):
    [job] = jobs_of(strict_json(run_on_loopback(project, "lightning", UNVALIDATED, "w.py").stdout))
    reload = [sys.executable, "with_lightning.py", f"validates_every_third_epoch={job['dir']}"]
    [saved] = strict_json(subprocess.check_output(reload, cwd=project.path, text=True).splitlines()[-1])
    assert job["metrics"]["val_loss"] == pytest.approx(saved[0], rel=1e-4)
