"""A vision transformer of one layer under Hugging Face's Trainer."""

import digits
import torch
from transformers import Trainer, TrainingArguments, ViTConfig, ViTForImageClassification, set_seed


def fit(fold, folder):
    x, y, x_val, y_val = digits.fold_of(fold)
    set_seed(fold)
    shape = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    model = ViTForImageClassification(
        ViTConfig(image_size=8, patch_size=4, num_channels=1, num_labels=10, **shape)
    )
    rows = [{"pixel_values": row.reshape(1, 8, 8), "labels": label} for row, label in zip(x, y, strict=True)]
    arguments = TrainingArguments(
        folder,
        num_train_epochs=digits.EPOCHS,
        per_device_train_batch_size=digits.BATCH,
        learning_rate=3e-3,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        seed=fold,
    )
    trainer = Trainer(model, arguments, train_dataset=rows)
    trainer.train()
    trainer.save_model()
    digits.mark(folder, (weight.cpu().numpy().tobytes() for weight in model.state_dict().values()))
    with torch.no_grad():
        logits = model.eval().cpu()(torch.from_numpy(x_val).reshape(-1, 1, 8, 8)).logits
    return float((logits.argmax(1).numpy() == y_val).mean())


train = digits.as_worker(fit)
