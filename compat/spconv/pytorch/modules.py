"""The base class, the sequential container, and torch layers that take sparse tensors."""

import operator
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor, nn

from compat.spconv.pytorch.core import SparseConvTensor


class SparseModule(nn.Module):
    """`SparseSequential` gives a subclass the whole sparse tensor, not only its features."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name = name
        self._sparse_unique_name = ""


class SparseSequential(SparseModule):
    """Runs modules in turn. Takes modules, one `OrderedDict` of them, or named modules."""

    def __init__(self, *args: Any, **kwargs: nn.Module) -> None:
        super().__init__()
        is_mapping = len(args) == 1 and isinstance(args[0], OrderedDict)
        for key, module in args[0].items() if is_mapping else enumerate(args):
            self.add_module(str(key), module)
        for name, module in kwargs.items():
            if name in self._modules:
                raise ValueError(f"there is already a module named {name!r}")
            self.add_module(name, module)

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules.values())

    def __getitem__(self, idx: int) -> Any:
        if not -len(self) <= operator.index(idx) < len(self):
            raise IndexError(f"index {idx} is out of range for {len(self)} modules")
        return list(self._modules.values())[idx]

    def add(self, module: nn.Module, name: str | None = None) -> None:
        if name is None:
            name = str(len(self))
            if name in self._modules:
                raise KeyError(f"there is already a module named {name!r}")
        self.add_module(name, module)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = (
                module(input) if is_spconv_module(module) else _on_features(module, module, input)
            )
        return input


class SparseBatchNorm(nn.BatchNorm1d):
    def forward(self, input: Any) -> Any:
        return _on_features(self, super().forward, input)


class SparseSyncBatchNorm(nn.SyncBatchNorm):
    def forward(self, input: Any) -> Any:
        return _on_features(self, super().forward, input)


class SparseReLU(nn.ReLU):
    def forward(self, input: Any) -> Any:
        return _on_features(self, super().forward, input)


class SparseIdentity(nn.Identity):
    def forward(self, input: Any) -> Any:
        return _on_features(self, super().forward, input)


def is_spconv_module(module: object) -> bool:
    return isinstance(module, (SparseModule, SparseBatchNorm, SparseReLU))


def is_sparse_conv(module: object) -> bool:
    # That module imports this one.
    from compat.spconv.pytorch.conv import SparseConvolution

    return isinstance(module, SparseConvolution)


def assign_name_for_sparse_modules(module: nn.Module) -> None:
    for name, child in module.named_modules():
        if isinstance(child, SparseModule):
            child._sparse_unique_name = name


def _on_features(module: nn.Module, run: Callable[[Tensor], Tensor], input: Any) -> Any:
    """Run a plain module on a sparse tensor's features, or on any other input as it is."""
    if not isinstance(input, SparseConvTensor):
        return run(input)
    if len(input.features):
        return input.replace_feature(run(input.features))
    # Batch norm takes no statistics from an empty batch but counts it, which skews a cumulative
    # average (momentum=None). SyncBatchNorm is left alone: other processes may have rows.
    counts = [
        (norm.num_batches_tracked, norm.num_batches_tracked.clone())
        for norm in module.modules()
        if isinstance(norm, nn.BatchNorm1d) and norm.num_batches_tracked is not None
    ]
    output = input.replace_feature(run(input.features))
    for count, before in counts:
        count.copy_(before)
    return output
