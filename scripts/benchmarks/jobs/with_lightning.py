"""The same net under Lightning's Trainer."""

import digits
import lightning
import torch
import with_torch


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = with_torch.network()

    def training_step(self, batch):
        self.log("loss", loss := torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1]))
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


def fit(fold, folder):
    x, y, *held_out = digits.fold_of(fold)
    lightning.seed_everything(fold)
    model = Classifier()
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(max_epochs=digits.EPOCHS, default_root_dir=folder, **quiet)
    trainer.fit(model, with_torch.batches(x, y))
    return with_torch.finish(model.net, *held_out, folder)


train = digits.as_worker(fit)
