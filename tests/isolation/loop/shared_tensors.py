"""Fails unless PyTorch's tensors share the same memory plainly and isolated. It prefers a GPU."""

import numpy as np
import torch
from torch import nn

import isorun

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def train(each):
    torch.manual_seed(0)
    x, table = torch.randn(4, 3).to(DEVICE), np.zeros((2, 2), "float32")
    grid, half = torch.zeros(2, 3, device=DEVICE), torch.zeros(4, dtype=torch.bfloat16, device=DEVICE)
    column, wide, wrapped, tail = grid[:, 1], grid[0].expand(2, 3), torch.from_numpy(table[1]), half[2:]
    before, total, losses, seen, model = (
        nn.Linear(3, 1).to(DEVICE),
        torch.zeros((), device=DEVICE),
        [],
        [],
        None,
    )
    before.bias.register_hook(lambda grad: 3 * grad)
    for _ in each(range(2)):
        if model is None:
            model = nn.Linear(3, 1).to(DEVICE)
            optimizer, model.notes = torch.optim.SGD(model.parameters(), 0.1), (notes := [])
            best, old, weight = model.state_dict(), before.state_dict(), model.weight
        loss = (model(x) + before(x)).pow(2).mean()
        loss.backward()
        with torch.no_grad():
            before.weight -= 0.1 * before.weight.grad
            model.weight -= 0.1 * model.weight.grad
        replaced = before.bias.data
        before.bias.data = before.bias.data + 1
        column += 1
        wrapped += 1
        half += 1
        total += loss
        losses.append(loss.detach())
        row, made = grid[1], torch.arange(4.0, device=DEVICE)
        part = made[2:]
        seen += [grid.sum(), wide.sum(), tail.sum(), torch.tensor(table.sum()), best["weight"].clone()]
    assert isinstance(loss, torch.Tensor) and torch.is_tensor(part) and isinstance(weight, nn.Parameter)
    seen += [torch.tensor(losses), torch.as_tensor(losses[0], dtype=torch.float64), torch.stack(losses)]
    for _ in each(range(1)):
        model.bias.data += 1
    optimizer.step()
    model.notes.append(1)
    grid += 1
    made += 1
    before.weight.data += 1
    if each is isorun.isolate:
        try:
            total.backward()
        except RuntimeError as error:
            notes.append("where its graph stayed" in str(error))
    assert notes == ([1, True] if each is isorun.isolate else [1])
    kept = [*best.values(), *old.values(), weight, before.bias, before.bias.grad, replaced]
    return [*seen, *kept, model(x), row, part, total, torch.tensor(table)]


for number, pair in enumerate(zip(train(isorun.isolate), train(iter), strict=True)):
    torch.testing.assert_close(*pair, msg=f"{number}: {pair}")
