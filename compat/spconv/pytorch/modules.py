"""The base class, the sequential container, and torch layers that take sparse tensors."""

from collections.abc import Callable
from typing import Any, ClassVar

from torch import Tensor, nn

from compat._shared.containers import ModuleSequence
from compat.spconv.pytorch.core import SparseConvTensor


class SparseModule(nn.Module):
    """`SparseSequential` gives a subclass the whole sparse tensor, not only its features."""

    # `is_sparse_conv` reads this, because the convolutions' module imports this one.
    _is_convolution: ClassVar[bool] = False

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name = name
        self._sparse_unique_name = ""


class SparseSequential(ModuleSequence, SparseModule):
    """Runs modules in turn. A plain module gets a sparse tensor's features."""

    def forward(self, input: Any) -> Any:
        for module in self:
            if is_spconv_module(module):
                input = module(input)
            else:
                input = _apply_to_features(module, module, input)
        return input


class SparseBatchNorm(nn.BatchNorm1d):
    def forward(self, input: Any) -> Any:
        return _apply_to_features(self, super().forward, input)


class SparseSyncBatchNorm(nn.SyncBatchNorm):
    def forward(self, input: Any) -> Any:
        return _apply_to_features(self, super().forward, input)


class SparseReLU(nn.ReLU):
    def forward(self, input: Any) -> Any:
        return _apply_to_features(self, super().forward, input)


class SparseIdentity(nn.Identity):
    def forward(self, input: Any) -> Any:
        return _apply_to_features(self, super().forward, input)


def is_spconv_module(module: object) -> bool:
    return isinstance(module, (SparseModule, SparseBatchNorm, SparseReLU))


def is_sparse_conv(module: object) -> bool:
    return isinstance(module, SparseModule) and module._is_convolution


def assign_name_for_sparse_modules(module: nn.Module) -> None:
    for name, child in module.named_modules():
        if isinstance(child, SparseModule):
            child._sparse_unique_name = name


def _apply_to_features(module: nn.Module, run: Callable[[Tensor], Tensor], input: Any) -> Any:
    """Run a plain module on a sparse tensor's features, or on any other input as it is."""
    if not isinstance(input, SparseConvTensor):
        return run(input)
    features = input.features
    if features.shape[0]:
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
