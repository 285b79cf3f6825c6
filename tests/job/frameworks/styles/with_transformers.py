"""Hugging Face's Trainer."""

import torch
from common import EPOCHS, begin_epoch, main, style, train  # noqa: F401
from safetensors.torch import load_file
from transformers import EarlyStoppingCallback, Trainer, TrainerCallback, TrainingArguments
from with_torch import INPUTS, TARGETS, network, predictions


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = network()

    def forward(self, x, labels):
        return {"loss": torch.nn.functional.mse_loss(self.net(x), labels)}


class Epochs(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        if state.global_step % 4 == 1:
            begin_epoch(int(state.epoch))


def fit(folder, *extra, **options):
    defaults = {"eval_strategy": "epoch", "save_strategy": "epoch", "use_cpu": True, "report_to": "none"}
    sizes = {"num_train_epochs": EPOCHS, "per_device_train_batch_size": 16, "learning_rate": 0.02}
    rows = ([{"x": x, "labels": y} for x, y in zip(INPUTS, TARGETS / by, strict=True)] for by in (1, 2))
    trainer = Trainer(
        Model(),
        TrainingArguments(str(folder), **defaults | sizes | options),
        **dict(zip(("train_dataset", "eval_dataset"), rows, strict=True)),
        callbacks=[Epochs(), *extra],
    )
    trainer.train()
    return trainer


def from_folder(folder):
    (model := Model()).load_state_dict(load_file(folder / "model.safetensors"))
    return predictions(model.net)


@style(from_folder)
def script_best_at_the_end(job):
    fit(job.dir, load_best_model_at_end=True, save_total_limit=1).save_model()


@style(from_folder)
def script_no_checkpoints(job):
    fit(job.dir, save_strategy="no").save_model()


@style(from_folder)
def stops_early(job):
    stop = EarlyStoppingCallback(4)
    fit(job.checkpoint_dir, stop, load_best_model_at_end=True, metric_for_best_model="loss").save_model(
        job.dir
    )


@style(from_folder)
def ends_between_evaluations(job):
    fit(job.dir, eval_strategy="steps", eval_steps=5, save_strategy="steps", save_steps=5).save_model()


@style(from_folder)
def reports_and_evaluates_by_itself(job):
    class Report(TrainerCallback):
        def on_log(self, args, state, control, logs, **_):
            job.report(state.global_step, **logs)

    trainer = fit(job.checkpoint_dir, Report(), load_best_model_at_end=True)
    trainer.save_model(job.dir)
    return trainer.evaluate()


if __name__ == "__main__":
    main()
