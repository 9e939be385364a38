"""The sparse convolution from which those of mmcv and mx_driving derive."""

import math

import torch
from torch import Tensor, nn

from compat._base.errors import BadCallError, BadValueError
from compat._ops import sparse
from compat._ops.sparse import PerAxis
from compat._shared.spconv1.modules import SparseModule
from compat._shared.spconv1.placement import Placement, convolve, submanifold_placement
from compat._shared.spconv1.tensor import SparseConvTensor


class SparseConvolution(SparseModule):
    """The base of the convolutions, which takes the number of axes and the kind as arguments.

    It gives a dense convolution's values at some sites only, with empty cells read as zeros.
    `weight` is `[*kernel_size, in_channels, out_channels]`. Each size below is one int for all axes
    or one for each, in the order of `spatial_shape`, and counts cells.

    Args:
        ndim: The number of spatial axes.
        in_channels: The channels of each input row.
        out_channels: The channels of each output row.
        kernel_size: The kernel's size. An even submanifold kernel reaches further back than ahead.
        stride: The step between windows. Submanifold and inverse layers ignore it.
        padding: The empty cells added at both ends of an axis, or cut from a transposed layer's
            output. Submanifold and inverse layers ignore it.
        dilation: The spacing of the kernel's taps. An inverse layer ignores it.
        groups: It must be 1.
        bias: Whether to learn a `bias` of shape `[out_channels]`.
        subm: Whether the layer is submanifold, with outputs at the input's sites only.
        output_padding: The cells added at the far end of a transposed layer's output.
        transposed: Whether each input spreads over a window of a finer grid.
        inverse: Whether to go back to the input sites of the layer that stored `indice_key`.
        indice_key: The name under which the layer stores its sites and neighbours, in the
            `indice_dict` of both its input and its output. A submanifold layer reuses what is there
            if it fits, an inverse layer needs it, and otherwise it is replaced.
        fused_bn: Kept as an attribute, and otherwise ignored.
        mode: How `reset_parameters` draws the weight, `"mmcv"` or `"spconv"`. The weight's layout
            is the same for both.

    Raises:
        RuntimeError: If `groups` is not 1, or an axis has both a stride and a dilation over 1.
        ValueError: If a size or a number of channels is out of range.
    """

    _is_convolution = True
    bias: nn.Parameter | None

    def __init__(
        self,
        ndim: int,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis = 3,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        subm: bool = False,
        output_padding: PerAxis = 0,
        transposed: bool = False,
        inverse: bool = False,
        indice_key: str | None = None,
        fused_bn: bool = False,
        mode: str = "mmcv",
    ) -> None:
        super().__init__()
        window = sparse.make_window(ndim, kernel_size, stride, padding, dilation)
        if groups != 1:
            raise BadCallError(f"groups must be 1, not {groups}")
        if any(min(steps) > 1 for steps in zip(window.stride, window.dilation, strict=True)):
            raise BadCallError(f"no axis may have both stride {stride} and dilation {dilation}")
        if min(in_channels, out_channels) < 1:
            raise ValueError(
                f"the channels must be 1 or more, not {in_channels} and {out_channels}"
            )
        self.ndim, self.in_channels, self.out_channels = ndim, in_channels, out_channels
        self.kernel_size, self.stride = list(window.size), list(window.stride)
        self.padding, self.dilation = list(window.padding), list(window.dilation)
        self.output_padding = list(sparse.per_axis("output_padding", output_padding, ndim, 0))
        self.subm, self.transposed, self.inverse = subm, transposed, inverse
        self.conv1x1, self.groups, self.indice_key = window.volume == 1, groups, indice_key
        self.fused_bn, self.mode = fused_bn, mode
        self.weight = nn.Parameter(torch.empty(*window.size, in_channels, out_channels))
        self.register_parameter("bias", nn.Parameter(torch.empty(out_channels)) if bias else None)
        self.reset_parameters()
        sparse.load_libraries_for_sparse_conv()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draw the weight and the bias uniformly around zero, as mx_driving does from one seed.

        The bias lies within `1 / sqrt(taps * in_channels)`, and so does the weight unless `mode` is
        `"mmcv"`. In that mode its fan-in is the product of all the weight's axes but the first.
        """
        bound = 1 / math.sqrt(math.prod(self.weight.shape[:-1]))
        if self.mode == "mmcv":
            nn.init.kaiming_uniform_(self.weight, a=math.sqrt(5))
        else:
            by_output = self.weight.new_empty(self.weight.movedim(-1, 0).shape)
            self.weight.copy_(by_output.uniform_(-bound, bound).movedim(0, -1))
        if self.bias is not None:
            self.bias.uniform_(-bound, bound)

    def forward(self, input_: SparseConvTensor) -> SparseConvTensor:
        """Convolve a sparse tensor.

        The features, the weight and the bias get gradients.

        Args:
            input_: A tensor with `ndim` axes and features `[rows, in_channels]`. The parameters are
                cast to the features' dtype, and `torch.autocast` then casts all three.

        Returns:
            A tensor with features `[output rows, out_channels]` and int32 indices. New sites are
                sorted, and a submanifold or inverse layer keeps the order of those it returns to.

        Raises:
            RuntimeError: If `input_` is not a `SparseConvTensor` of mx_driving or mmcv.
            ValueError: If a site is outside the grid, the shapes do not fit, or an inverse layer's
                input is not what the layer with its key gave. On a GPU, a submanifold layer gives
                NaN for a site outside the grid, and a later call raises.
        """
        if not isinstance(input_, SparseConvTensor):
            raise RuntimeError(f"input_ must be a SparseConvTensor, not {type(input_).__name__}")
        if self.inverse:
            placement, features = self._placement_to_invert(input_)
        else:
            placement, features = self._find_placement(input_), input_.features
        geometry = placement.geometry
        features = self._convolve(features, geometry)
        if self.inverse or self.subm:
            indices = placement.inputs.share()
            shape, sites = geometry.in_shape, geometry._in_sites
        else:
            indices = placement.outputs.share()
            shape, sites = geometry.out_shape, geometry._out_sites
        if self.indice_key is not None:
            input_.indice_dict[self.indice_key] = placement
        output = SparseConvTensor(features, indices, list(shape), input_.batch_size)
        output._place(indices, sites)
        output.indice_dict = dict(input_.indice_dict)
        return output

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}"

    def _convolve(self, features: Tensor, geometry: sparse.Geometry) -> Tensor:
        return convolve(features, self.weight, self.bias, geometry, self.inverse)

    def _find_placement(self, x: SparseConvTensor) -> Placement:
        """Return the placement of a submanifold, transposed or strided layer on `x`."""
        where = x.indices, *x._extent(), sparse.window_of(self)
        if self.subm:
            return submanifold_placement(x.find_indice_pair(self.indice_key), *where, x._carried)
        if self.transposed:
            geometry = sparse.transposed_geometry(*where, self.output_padding, x._carried)
        else:
            geometry = sparse.strided_geometry(*where, x._carried)
        return Placement(geometry, x.indices)

    def _placement_to_invert(self, x: SparseConvTensor) -> tuple[Placement, Tensor]:
        """Return the key's placement and the features, once `x` is known to be at its outputs."""
        known = x.find_indice_pair(self.indice_key)
        if not isinstance(known, Placement):
            raise BadValueError(
                f"an inverse layer needs an earlier layer with indice_key "
                f"{self.indice_key!r}, but its input has the keys {list(x.indice_dict)}"
            )
        if known.kernel_size and known.kernel_size != tuple(self.kernel_size):
            raise BadValueError(
                f"an inverse layer needs the kernel_size {list(known.kernel_size)} of the layer "
                f"with indice_key {self.indice_key!r}, not {self.kernel_size}"
            )
        if known.outputs.matches(x.indices, may_miss=True):
            return known, x.features
        message = (
            f"an inverse layer needs the sites that the layer with indice_key "
            f"{self.indice_key!r} gave, in their order, but the input's indices differ"
        )
        sites = known.geometry.out_indices
        return known, sparse.require_same_sites(x.features, sites, x.indices, message)


def is_sparse_conv(module: nn.Module) -> bool:
    """Return whether `module` is a sparse convolution of mmcv or mx_driving, of any kind."""
    return isinstance(module, SparseConvolution)
