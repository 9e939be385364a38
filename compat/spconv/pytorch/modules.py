"""The base class, the sequential container, and torch layers that take sparse tensors."""

import time
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from compat._base.compiling import is_known
from compat._base.exporting import is_exporting_to_onnx
from compat._ops.sparse.fused_norm import fused_steps
from compat._shared.containers import ModuleSequence
from compat.spconv.pytorch.core import SparseConvTensor


class SparseModule(nn.Module):
    """The base of modules to which `SparseSequential` gives the whole sparse tensor.

    Derive your own blocks from it, or they get only the features.

    Args:
        name: A label, which is kept as the attribute `name` and changes nothing.
    """

    # `is_sparse_conv` reads this, because the convolutions' module imports this one.
    _is_convolution: ClassVar[bool] = False

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name = name
        self._sparse_unique_name = ""


class SparseSequential(ModuleSequence, SparseModule):
    """A container that runs sparse layers and plain torch modules in turn.

    A module for which `is_spconv_module` is true gets the whole sparse tensor. Any other gets its
    features, `[rows, channels]`, and must return as many rows.

    Args:
        *args: The modules in order, or one `OrderedDict` of them by name.
        **kwargs: Further modules by name, which run after those.
    """

    def forward(self, input: Any) -> Any:
        """Run the modules in turn, and return the last one's output.

        Args:
            input: Usually a `SparseConvTensor`. Any other value, such as the output of `ToDense`,
                goes to the next module as it is.
        """
        for _, module, run in fused_steps(self._modules, input):
            if is_spconv_module(module):
                input = module(input)
            else:
                input = _apply_to_features(module, run, input)
        return input


class SparseBatchNorm(nn.BatchNorm1d):
    """A `torch.nn.BatchNorm1d`, with the same arguments, that also takes a sparse tensor."""

    def forward(self, input: Any) -> Any:
        """Normalise a sparse tensor's features over all its rows, or a plain tensor as usual.

        A sparse tensor keeps its sites. One without rows leaves the running statistics alone.
        """
        return _apply_to_features(self, super().forward, input)


class SparseSyncBatchNorm(nn.SyncBatchNorm):
    """A `torch.nn.SyncBatchNorm`, with the same arguments, that also takes a sparse tensor."""

    def forward(self, input: Any) -> Any:
        """Normalise a sparse tensor's features, or a plain tensor, across processes.

        A sparse tensor keeps its sites.
        """
        return _apply_to_features(self, super().forward, input)


class SparseReLU(nn.ReLU):
    """A `torch.nn.ReLU`, with the same argument, that also takes a sparse tensor."""

    def forward(self, input: Any) -> Any:
        """Apply ReLU to a sparse tensor's features, keeping its sites, or to a plain tensor."""
        return _apply_to_features(self, super().forward, input)


class SparseIdentity(nn.Identity):
    """A `torch.nn.Identity` that also takes a sparse tensor."""

    def forward(self, input: Any) -> Any:
        """Return a new sparse tensor that shares the input's parts, or any other input itself."""
        return _apply_to_features(self, super().forward, input)


class PrintTensorMeta(nn.Module):
    """A layer for debugging that prints the least, the largest and the mean of its input."""

    def forward(self, x: Any) -> Any:
        """Print those of a plain tensor, or of a sparse tensor's features, and return `x`."""
        values = x.features if isinstance(x, SparseConvTensor) else x
        if isinstance(values, Tensor) and values.numel():
            print(values.min(), values.max(), values.mean())
        return x


class PrintCurrentTime(nn.Module):
    """A layer for debugging that prints the seconds since it was built."""

    def __init__(self) -> None:
        super().__init__()
        self.first_time = time.time()

    def forward(self, x: Any, msg: str = "", reset: bool = False) -> Any:
        """Wait for the device, print `msg` and the seconds, and return `x`. `reset` starts anew."""
        if reset:
            self.first_time = time.time()
        if torch.accelerator.is_available():
            torch.accelerator.synchronize()
        print(msg, time.time() - self.first_time)
        return x


def is_spconv_module(module: object) -> bool:
    """Return whether `module` is a `SparseModule`, a `SparseBatchNorm` or a `SparseReLU`.

    `SparseSequential` gives these the whole sparse tensor.
    """
    return isinstance(module, (SparseModule, SparseBatchNorm, SparseReLU))


def is_sparse_conv(module: object) -> bool:
    """Return whether `module` is one of spconv's convolutions, of any kind."""
    return isinstance(module, SparseModule) and module._is_convolution


def assign_name_for_sparse_modules(module: nn.Module) -> None:
    """Label each `SparseModule` within `module` with its dotted path, which changes no result."""
    for name, child in module.named_modules():
        if isinstance(child, SparseModule):
            child._sparse_unique_name = name


def _apply_to_features(module: nn.Module, run: Callable[[Tensor], Tensor], input: Any) -> Any:
    """Run a plain module on a sparse tensor's features, or on any other input as it is."""
    if not isinstance(input, SparseConvTensor):
        return run(input)
    features = input.features
    if is_exporting_to_onnx() or not is_known(features.shape[0] == 0):
        return input.replace_feature(run(features))
    # Batch norm takes no statistics from an empty batch but counts it, which skews a cumulative
    # average (momentum=None). SyncBatchNorm is left alone: other processes may have rows.
    counts = [
        (norm.num_batches_tracked, norm.num_batches_tracked.clone())
        for norm in module.modules()
        if isinstance(norm, nn.BatchNorm1d) and norm.num_batches_tracked is not None
    ]
    output = input.replace_feature(run(features))
    for count, before in counts:
        count.copy_(before)
    return output
