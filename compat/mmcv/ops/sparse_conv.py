"""mmcv's sparse convolutions: submanifold, strided, transposed and inverse."""

import warnings
from typing import Any, ClassVar

from torch import Tensor

from compat._base.errors import BadTypeError
from compat._base.switches import is_switched_on
from compat._ops import sparse
from compat._ops.sparse import Geometry, PerAxis
from compat._ops.sparse.tap_tables import tap_tables
from compat._shared.spconv1 import conv as spconv1_conv
from compat._shared.spconv1.placement import Placement, convolve, first_taps, fits_submanifold
from compat.mmcv.ops import sparse_functional
from compat.mmcv.ops._function import Function, is_altered
from compat.mmcv.ops.sparse_structure import SparseConvTensor

__all__ = [
    "SparseConv2d",
    "SparseConv3d",
    "SparseConv4d",
    "SparseConvTranspose2d",
    "SparseConvTranspose3d",
    "SparseConvolution",
    "SparseInverseConv2d",
    "SparseInverseConv3d",
    "SubMConv2d",
    "SubMConv3d",
    "SubMConv4d",
]

_SHARED_KEYS = "COMPAT_MMCV_SHARED_KEYS"


class SparseConvolution(spconv1_conv.SparseConvolution):
    """The base of mmcv's convolutions, which takes the number of axes and the kind as arguments.

    It gives a dense convolution's values at some sites only, with empty cells read as zeros.
    `weight` is `[*kernel_size, in_channels, out_channels]`. Each size below is one int for all axes
    or one for each, in the order of `spatial_shape`, and counts cells.

    As in mmcv, a kernel of one tap keeps its input's sites, whatever its kind, stride or key.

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

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        """Convolve a sparse tensor.

        The features, the weight and the bias get gradients. The output shares the input's
        `indice_dict` and `grid`. It warns if the layer's key was stored with another kernel, since
        mmcv would use that kernel's neighbours. With `COMPAT_MMCV_SHARED_KEYS=1` in the
        environment, a submanifold layer uses them too.

        Args:
            input: A tensor with `ndim` axes and features `[rows, in_channels]`. The parameters are
                cast to the features' dtype, and `torch.autocast` then casts all three.

        Returns:
            A tensor with features `[output rows, out_channels]`. New sites are sorted, and a
                submanifold or inverse layer keeps the order of those it returns to.

        Raises:
            TypeError: If `input` is not a `SparseConvTensor` of mmcv or mx_driving.
            ValueError: If a site is outside the grid, the shapes do not fit, or an inverse layer's
                input is not what the layer with its key gave. On a GPU, a submanifold layer gives
                NaN for a site outside the grid, and a later call raises.
        """
        if not isinstance(input, SparseConvTensor):
            raise BadTypeError(f"input must be a SparseConvTensor, not {type(input).__name__}")
        if self.conv1x1:
            where = input.indices, *input._extent(), sparse.window_of(self)
            output = self._at_same_sites(input, sparse.submanifold_geometry(*where, input._carried))
        elif (borrowed := self._geometry_of_another_kernel(input)) is not None:
            output = self._at_same_sites(input, borrowed)
        else:
            output = super().forward(input)
        output.indice_dict, output.grid = input.indice_dict, input.grid
        return output

    def _convolve(self, features: Tensor, geometry: Geometry) -> Tensor:
        """Go by way of mmcv's tables of pairs only if their autograd function has been altered."""
        function: type[Function] = sparse_functional.SparseConvFunction
        if self.subm:
            function = sparse_functional.SubMConvFunction
        elif self.inverse:
            function = sparse_functional.SparseInverseConvFunction
        if not is_altered(function):
            return super()._convolve(features, geometry)
        sites, pairs, counts = tap_tables(geometry, self.kernel_size)
        rows = (geometry.in_indices if self.inverse else sites).shape[0]
        output: Tensor = function.apply(features, self.weight, pairs, counts, rows)
        return output if self.bias is None else output + self.bias.to(output.dtype)

    def _at_same_sites(self, x: SparseConvTensor, geometry: Geometry) -> SparseConvTensor:
        """Convolve over a submanifold geometry, with as many of the weight's taps as it has."""
        window = geometry.window
        weight = first_taps(self.weight, window.volume, self.indice_key).unflatten(0, window.size)
        features = convolve(x.features, weight, self.bias, geometry)
        output = SparseConvTensor(features, x.indices, x.spatial_shape, x.batch_size)
        output._place(x.indices, geometry._in_sites)
        return output

    def _geometry_of_another_kernel(self, x: SparseConvTensor) -> Geometry | None:
        """Return what another kernel stored under the key, if the layer is to use it as mmcv would.

        Where mmcv would and the layer does not, it warns.
        """
        known = x.find_indice_pair(self.indice_key)
        if self.inverse or not isinstance(known, Placement):
            return None
        window = known.geometry.window
        own = sparse.window_of(self)
        own = sparse.odd_window(own) if self.subm else own
        if (window.size, window.dilation) == (own.size, own.dilation):
            return None
        can_borrow = self.subm and fits_submanifold(known, x.indices, *x._extent(), window)
        if can_borrow and is_switched_on(_SHARED_KEYS):
            return known.geometry
        remedy = f". For such weights, set {_SHARED_KEYS}=1" if can_borrow else ""
        warnings.warn(
            "layers with different kernels share an indice_key. mmcv gives them all the first "
            "one's neighbours and compat gives each its own, so weights that were trained with "
            f"mmcv give other results{remedy}",
            stacklevel=1,
        )
        return None


class _ConvWithFixedAxes(SparseConvolution):
    """The constructor of the convolutions whose class fixes their axes and their kind."""

    _axes: ClassVar[int]
    _kind_options: ClassVar[dict[str, Any]] = {}

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: str | None = None,
    ) -> None:
        sizes = in_channels, out_channels, kernel_size, stride, padding, dilation, groups
        super().__init__(self._axes, *sizes, bias, indice_key=indice_key, **self._kind_options)


class _Submanifold(_ConvWithFixedAxes):
    """The base of the submanifold convolutions."""

    _kind_options: ClassVar[dict[str, Any]] = {"subm": True}


class _Transposed(_ConvWithFixedAxes):
    """The base of the transposed convolutions."""

    _kind_options: ClassVar[dict[str, Any]] = {"transposed": True}


class _Inverse(SparseConvolution):
    """The base of the inverse convolutions, which take no stride, padding or dilation."""

    _axes: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        indice_key: str | None = None,
        bias: bool = True,
    ) -> None:
        sizes = in_channels, out_channels, kernel_size
        super().__init__(self._axes, *sizes, bias=bias, inverse=True, indice_key=indice_key)


class SparseConv2d(_ConvWithFixedAxes):
    """A sparse convolution over two axes, which is otherwise like `SparseConv3d`."""

    _axes = 2


class SparseConv3d(_ConvWithFixedAxes):
    """A sparse convolution over three axes, with an output wherever a window holds an input.

    An axis of `n` cells becomes
    `(n + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1` cells, and the new sites
    are sorted. `SparseConvolution` describes the arguments and the weight.
    """

    _axes = 3


class SparseConv4d(_ConvWithFixedAxes):
    """A sparse convolution over four axes, which is otherwise like `SparseConv3d`."""

    _axes = 4


class SubMConv2d(_Submanifold):
    """A submanifold convolution over two axes, which is otherwise like `SubMConv3d`."""

    _axes = 2


class SubMConv3d(_Submanifold):
    """A submanifold convolution over three axes, whose outputs lie at its input's sites.

    The rows keep their order, and the grid its shape. The kernel must be odd and is centred on each
    site, so `stride` and `padding` are ignored. `SparseConvolution` describes the arguments and the
    weight.
    """

    _axes = 3


class SubMConv4d(_Submanifold):
    """A submanifold convolution over four axes, which is otherwise like `SubMConv3d`."""

    _axes = 4


class SparseConvTranspose2d(_Transposed):
    """A transposed convolution over two axes, which is otherwise like `SparseConvTranspose3d`."""

    _axes = 2


class SparseConvTranspose3d(_Transposed):
    """A transposed convolution over three axes, which spreads each input over a finer grid.

    An axis of `n` cells becomes `(n - 1) * stride - 2 * padding + kernel_size` cells. Dilation does
    not enlarge that, and sites beyond it are dropped. `SparseConvolution` describes the arguments
    and the weight.
    """

    _axes = 3


class SparseInverseConv2d(_Inverse):
    """An inverse convolution over two axes, which is otherwise like `SparseInverseConv3d`."""

    _axes = 2


class SparseInverseConv3d(_Inverse):
    """An inverse convolution over three axes, which returns to an earlier layer's input sites.

    It runs backwards over the connections of the strided or transposed convolution that stored
    `indice_key`, with weights of its own. It needs that layer's `kernel_size`, and that layer's
    output sites in their order. `SparseConvolution` describes the arguments and the weight.
    """

    _axes = 3
