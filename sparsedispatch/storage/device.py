"""The buffer of a storage that is on a device. Only the PyTorch layer makes one, or imports this module."""

from typing import Any

import numpy as np
import torch

from .formats import Dense
from .spec import NDArray, Shape

# NumPy has no bfloat16. Half precision is described as the float32 that kernels read it as.
_DTYPES: dict[Any, np.dtype[Any]] = {
    torch.bool: np.dtype(bool),
    torch.int32: np.dtype(np.int32),
    torch.int64: np.dtype(np.int64),
    torch.bfloat16: np.dtype(np.float32),
    torch.float16: np.dtype(np.float32),
    torch.float32: np.dtype(np.float32),
    torch.float64: np.dtype(np.float64),
}


def as_ndarray(tensor: torch.Tensor) -> NDArray:
    """Return the memory of a CPU tensor, or a float32 copy of half precision."""
    values: NDArray = (tensor.float() if tensor.element_size() == 2 else tensor).numpy(force=True)
    return values


class DeviceBuffer:
    """A tensor with those attributes of an ndarray that describe it, which is all that a storage reads."""

    __slots__ = ("device", "dtype", "shape", "tensor")
    base = None  # No result views an operand.

    def __init__(self, tensor: torch.Tensor, device: str) -> None:
        self.tensor = tensor
        self.device = device
        self.shape: Shape = tuple(tensor.shape)
        self.dtype = _DTYPES[tensor.dtype]

    @classmethod
    def of(cls, tensor: torch.Tensor, device: str) -> Any:
        """Return a buffer that may stand where an ndarray is expected."""
        return cls(tensor, device)

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return int(self.tensor.numel())

    @property
    def nbytes(self) -> int:
        return int(self.tensor.nbytes)

    def beside(self, tensor: torch.Tensor) -> Any:
        """Return the buffer of another tensor of this device."""
        return DeviceBuffer(tensor, self.device)

    def reshape(self, *shape: int) -> Any:
        return self.beside(self.tensor.reshape(shape))

    def to_host(self) -> NDArray:
        """Return the values as an ndarray of `dtype`."""
        return as_ndarray(self.tensor.cpu())

    def from_host(self, values: NDArray) -> Any:
        """Return a buffer of this device that holds `values`."""
        return self.beside(torch.from_numpy(values).to(self.tensor.device))


class OnDevice(Dense):
    """A dense operand over a `DeviceBuffer`. Every call on a device has one, which sets its key apart."""

    __slots__ = ()

    @property
    def key(self) -> tuple[Any, ...]:
        return *super().key, self.device
