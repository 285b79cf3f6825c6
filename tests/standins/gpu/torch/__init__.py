"""As much of PyTorch's CUDA build as it takes to allocate on the stand-in driver."""

from torch import cuda

__version__ = "0+standin"
uint8 = "uint8"


def manual_seed(seed):
    pass


def zeros(size, dtype, device):
    cuda.allocate(size)
