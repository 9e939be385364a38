"""The sequential container of mmcv and mx_driving, and its folding of batch norms."""

import copy
from typing import Any

import torch
from torch import nn

from compat._base.exporting import is_exporting_to_onnx
from compat._ops.sparse.fused_norm import fused_steps
from compat._shared.containers import ModuleSequence
from compat._shared.spconv1.conv import SparseConvolution
from compat._shared.spconv1.modules import SparseModule
from compat._shared.spconv1.tensor import SparseConvTensor


class SparseSequential(ModuleSequence, SparseModule):
    """A container that runs sparse layers and plain torch modules in turn.

    A `SparseModule` gets the whole sparse tensor. Any other module gets its features,
    `[rows, channels]`, and its result replaces them in place. So a plain module that comes first
    changes the caller's tensor.

    Args:
        *args: The modules in order, or one `OrderedDict` of them by name.
        **kwargs: Further modules by name, which run after those.
    """

    def __init__(self, *args: Any, **kwargs: nn.Module) -> None:
        super().__init__(*args, **kwargs)
        self._sparity_dict: dict[str, float] = {}

    @property
    def sparity_dict(self) -> dict[str, float]:
        """The `sparity` of each sparse module's latest input, by the module's name."""
        return self._sparity_dict

    def forward(self, input_: Any) -> Any:
        """Run the modules in turn, and return the last one's output.

        Args:
            input_: Usually a `SparseConvTensor`. Any other value, such as the output of `ToDense`,
                goes to the next module as it is.
        """
        for name, module, run in fused_steps(self._modules, input_):
            if not isinstance(input_, SparseConvTensor):
                input_ = run(input_)
            elif isinstance(module, SparseModule):
                if not (torch.compiler.is_compiling() or is_exporting_to_onnx()):
                    self._sparity_dict[name] = input_.sparity
                input_ = module(input_)
            else:
                input_.features = run(input_.features)
        return input_

    def fused(self) -> "SparseSequential":
        """Return a new container in which batch norms are folded into the convolutions.

        A `BatchNorm1d` is folded if it directly follows a convolution and tracks running
        statistics. The result is for inference. Those convolutions are copies, the other modules
        are shared with this container, and all are named by their new places.
        """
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
    """Return a copy of `conv` that also does what `norm` does in eval mode."""
    folded = copy.deepcopy(conv)
    statistics = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
    weight, folded.bias = nn.utils.fuse_conv_bn_weights(
        conv.weight.movedim(-1, 0), conv.bias, *statistics
    )
    folded.weight.copy_(weight.movedim(0, -1))
    folded.fused_bn = True
    return folded
