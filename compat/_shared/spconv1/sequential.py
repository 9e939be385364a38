import copy
from typing import Any

import torch
from torch import nn

from compat._shared.containers import ModuleSequence
from compat._shared.spconv1.conv import SparseConvolution
from compat._shared.spconv1.modules import SparseModule
from compat._shared.spconv1.tensor import SparseConvTensor


class SparseSequential(ModuleSequence, SparseModule):
    """Runs modules in turn. A plain module replaces its input's `features` in place."""

    def __init__(self, *args: Any, **kwargs: nn.Module) -> None:
        super().__init__(*args, **kwargs)
        self._sparity_dict: dict[str, float] = {}

    @property
    def sparity_dict(self) -> dict[str, float]:
        """The `sparity` of each sparse module's last input."""
        return self._sparity_dict

    def forward(self, input_: Any) -> Any:
        for name, module in zip(self._modules, self, strict=True):
            if not isinstance(input_, SparseConvTensor):
                input_ = module(input_)
            elif isinstance(module, SparseModule):
                self._sparity_dict[name] = input_.sparity
                input_ = module(input_)
            else:
                input_.features = module(input_.features)
        return input_

    def fused(self) -> "SparseSequential":
        """For inference: each batch norm that follows a convolution is folded into a copy of it."""
        layers: list[nn.Module] = []
        for module in self:
            foldable = isinstance(module, nn.BatchNorm1d) and module.track_running_stats
            if foldable and layers and isinstance(layers[-1], SparseConvolution):
                layers[-1] = _fold_batch_norm(layers[-1], module)
            else:
                layers.append(module)
        return SparseSequential(*layers)


@torch.no_grad()
def _fold_batch_norm(conv: Any, norm: Any) -> Any:
    folded = copy.deepcopy(conv)
    statistics = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
    weight, folded.bias = nn.utils.fuse_conv_bn_weights(
        conv.weight.movedim(-1, 0), conv.bias, *statistics
    )
    folded.weight.copy_(weight.movedim(0, -1))
    folded.fused_bn = True
    return folded
