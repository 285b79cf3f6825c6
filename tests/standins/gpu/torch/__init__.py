"""As much of PyTorch's CUDA build as it takes to allocate on the stand-in driver."""

import driver

from torch import cuda

for _name in driver.machine().get("mapped_at_import", ()):
    driver.map_file(_name)

__version__ = "0+standin"
uint8 = "uint8"


def manual_seed(seed):
    pass


def zeros(size, dtype, device):
    cuda.allocate(size)
