"""The PyTorch job under torch.compile."""

import digits
import torch
import with_torch


def fit(fold, folder):
    return with_torch.fit(fold, folder, torch.compile)


train = digits.as_worker(fit)
