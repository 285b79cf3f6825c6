"""Lightning's Trainer."""

import shutil

import lightning
import torch
from common import EPOCHS, begin_epoch, main, style, train  # noqa: F401
from lightning.pytorch import callbacks
from torch.utils.data import DataLoader, TensorDataset
from with_torch import INPUTS, TARGETS, network, predictions


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = network()

    def on_train_epoch_start(self):
        begin_epoch(self.current_epoch)

    def training_step(self, batch, index):
        self.log("loss", loss := torch.nn.functional.mse_loss(self.net(batch[0]), batch[1]))
        return loss

    def validation_step(self, batch, index):
        self.log("val_loss", torch.nn.functional.mse_loss(self.net(batch[0]), batch[1]), sync_dist=True)

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.01, momentum=0.3)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.9)]


def fit(*extra, **options):
    options = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False, **options}
    trainer = lightning.Trainer(max_epochs=EPOCHS, callbacks=list(extra), accelerator="cpu", **options)
    batches = DataLoader(TensorDataset(INPUTS, TARGETS), 16, shuffle=True)
    trainer.fit(Model(), batches, DataLoader(TensorDataset(INPUTS, TARGETS / 2), 32))
    return trainer


def from_checkpoint(folder):
    return predictions(Model.load_from_checkpoint(folder / "model.ckpt").net)


def keeping(folder, **options):
    return callbacks.ModelCheckpoint(folder, "model", monitor="val_loss", **options)


@style(from_checkpoint)
def script_best_and_last_checkpoints(job):
    fit(keeping(job.dir, save_last=True), enable_progress_bar=True)


@style(from_checkpoint)
def script_final_weights(job):
    fit(enable_checkpointing=False).save_checkpoint(job.dir / "model.ckpt")


@style(from_checkpoint)
def best_in_the_loggers_folder_is_copied(job):
    logger = lightning.pytorch.loggers.CSVLogger(f"logs-{job.trial}")
    trainer = fit(best := callbacks.ModelCheckpoint(monitor="val_loss"), logger=logger)
    shutil.copy(best.best_model_path, job.dir / "model.ckpt")
    return {"val_loss": trainer.callback_metrics["val_loss"]}


@style(from_checkpoint)
def stops_early_without_restoring(job):
    trainer = fit(callbacks.EarlyStopping("val_loss", patience=4), enable_checkpointing=False)
    trainer.save_checkpoint(job.dir / "model.ckpt")


@style(from_checkpoint)
def validates_within_epochs(job):
    fit(keeping(job.dir), val_check_interval=0.5)


@style(from_checkpoint)
def validates_every_third_epoch(job):
    fit(check_val_every_n_epoch=3, enable_checkpointing=False).save_checkpoint(job.dir / "model.ckpt")


@style(from_checkpoint)
def saves_unvalidated_weights_and_keeps_the_best_elsewhere(job):
    fit(keeping(job.checkpoint_dir), check_val_every_n_epoch=3).save_checkpoint(job.dir / "model.ckpt")


@style(from_checkpoint)
def reports_by_itself(job):
    def report(trainer, model):
        job.report(trainer.current_epoch, **trainer.callback_metrics)

    fit(callbacks.LambdaCallback(on_train_epoch_end=report), keeping(job.dir))


if __name__ == "__main__":
    main()
