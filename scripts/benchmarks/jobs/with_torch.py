"""A small conv net in a plain PyTorch loop."""

import digits
import torch
from torch import nn


def network():
    layers = [nn.Unflatten(1, (1, 8, 8)), nn.Conv2d(1, 16, 3), nn.ReLU(), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(576, 64), nn.ReLU(), nn.Linear(64, 10))


def batches(x, y):
    rows = torch.utils.data.TensorDataset(torch.from_numpy(x), torch.from_numpy(y))
    return torch.utils.data.DataLoader(rows, digits.BATCH, shuffle=True, drop_last=True)


def finish(model, x, y, folder):
    torch.save(model.state_dict(), folder / "model.pt")
    digits.mark(folder, (weight.numpy().tobytes() for weight in model.state_dict().values()))
    with torch.no_grad():
        return float((model(torch.from_numpy(x)).argmax(1).numpy() == y).mean())


def fit(fold, folder, prepare=lambda model: model):
    x, y, *held_out = digits.fold_of(fold)
    torch.manual_seed(fold)
    model = network()
    forward, optimizer, loader = prepare(model), torch.optim.Adam(model.parameters()), batches(x, y)
    for _ in range(digits.EPOCHS):
        for inputs, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(forward(inputs), labels).backward()
            optimizer.step()
    return finish(model, *held_out, folder)


train = digits.as_worker(fit)
