"""Sparse convolutions: submanifold, strided, transposed and inverse, in one to four dimensions."""

import math
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from compat._base.errors import BadValueError
from compat._ops import sparse
from compat._ops.sparse import Geometry, PerAxis
from compat._ops.sparse.activation import activate, activation_name
from compat._ops.sparse.spconv_tables import from_native, from_partners, outputs_last
from compat._ops.sparse.tap_tables import convolve_by_taps
from compat._ops.sparse.weight_layouts import from_saved_layout
from compat.spconv import constants
from compat.spconv.core import ConvAlgo
from compat.spconv.pytorch._keys import LayerRecord, can_reuse_for_submanifold, features_to_invert
from compat.spconv.pytorch._operands import check_sparse
from compat.spconv.pytorch._records import IndiceData, Record
from compat.spconv.pytorch._windowed import WindowedModule, _supply_voxel_count
from compat.spconv.pytorch.core import SparseConvTensor


class SparseConvolution(WindowedModule):
    """The base of spconv's convolutions, which takes the number of axes and the kind as arguments.

    It gives a dense convolution's values at some sites only, with empty cells read as zeros.
    `weight` is `[out_channels, *kernel_size, in_channels]`. Each size below is one int for all axes
    or one for each, in the order of `spatial_shape`, and counts cells.

    A kernel of one tap that is submanifold, inverse or of stride 1 keeps its input's sites and
    ignores its key. As in spconv, it reads its weight's memory as `[in_channels, out_channels]`.

    Args:
        ndim: The number of spatial axes.
        in_channels: The channels of each input row.
        out_channels: The channels of each output row.
        kernel_size: The kernel's size. A submanifold kernel must be odd.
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
        indice_key: The name under which the output's `indice_dict` holds this layer's sites and
            neighbours. Submanifold layers with one kernel may share a key, to find the neighbours
            once. An inverse layer names the layer to invert. Any other needs a key of its own.
        algo: The algorithm to ask of an installed spconv. Other backends ignore it.
        fp32_accum: Accepted and ignored.
        record_voxel_count: Whether to keep the most output rows seen, for `get_max_num_voxels`.
            Submanifold and inverse layers ignore it.
        act_type: The `cumm.tensorview.gemm.Activation` to apply last, or `None`.
        act_alpha: The slope of a leaky ReLU.
        act_beta: Accepted and ignored.
        large_kernel_fast_algo: Whether to ask an installed spconv for `MaskImplicitGemm` when
            `algo` is `None`.
        name: A label, which changes nothing.
        device: The parameters' device.
        dtype: The parameters' dtype.

    Raises:
        ValueError: If `groups` is not 1, a size is out of range, `act_type` is no activation, or a
            kernel of one tap and stride 1 has padding without being submanifold.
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
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        act_type: Any = None,
        act_alpha: float = 0,
        act_beta: float = 0,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        window = sparse.make_window(ndim, kernel_size, stride, padding, dilation)
        super().__init__(window, subm, indice_key, algo, record_voxel_count, name)
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.groups = groups
        self.output_padding = list(sparse.per_axis("output_padding", output_padding, ndim, 0))
        self.transposed = transposed
        self.inverse = inverse
        self.conv1x1 = window.volume == 1 and (subm or math.prod(window.stride) == 1)
        self.fp32_accum = fp32_accum
        self.act_type = act_type
        self.act_alpha = act_alpha
        self.act_beta = act_beta
        self.large_kernel_fast_algo = large_kernel_fast_algo
        if large_kernel_fast_algo and algo is None:
            self._chosen_algorithm = ConvAlgo.MaskImplicitGemm.name
        self._check_options()

        self.weight_shape = [out_channels, *window.size, in_channels]
        empty = partial(torch.empty, device=device, dtype=dtype)
        self.weight = nn.Parameter(empty(self.weight_shape))
        self.register_parameter("bias", nn.Parameter(empty(out_channels)) if bias else None)
        if record_voxel_count and not subm and not inverse:
            self._add_voxel_count(device)
        self.reset_parameters()
        sparse.load_libraries_for_sparse_conv()

    def reset_parameters(self) -> None:
        """Draw the weight and the bias uniformly within `1 / sqrt(taps * in_channels)` of zero.

        One seed gives the values that it gives in spconv.
        """
        nn.init.kaiming_uniform_(self.weight, a=math.sqrt(5))
        if self.bias is not None:
            bound = 1 / math.sqrt(self.in_channels * math.prod(self.kernel_size))
            nn.init.uniform_(self.bias, -bound, bound)

    def is_inverseable(self) -> bool:
        """Return whether the layer has an `indice_key` and is not submanifold."""
        return self.indice_key is not None and not self.subm

    def forward(
        self, input: SparseConvTensor, add_input: SparseConvTensor | None = None
    ) -> SparseConvTensor:
        """Convolve a sparse tensor.

        The features, the weight, the bias and `add_input` get gradients.

        Args:
            input: A tensor with `ndim` axes and features `[rows, in_channels]`. They must have the
                weight's dtype, unless `torch.autocast` casts both.
            add_input: A tensor with the output's rows and channels, which is added row by row
                before any activation.

        Returns:
            A tensor with features `[output rows, out_channels]` and int32 indices. New sites are
                sorted, and a submanifold or inverse layer keeps the order of those it returns to.

        Raises:
            TypeError: If `input` is not this package's `SparseConvTensor`, or the dtypes differ.
            ValueError: If a site is outside the grid, the shapes do not fit, or what is stored
                under `indice_key` does not suit this layer. On a GPU, a submanifold layer gives NaN
                for a site outside the grid, and a later call raises.
        """
        check_sparse(type(self).__name__, input)
        given = self._given_record(input)
        output = self._convolve(input) if given is None else self._convolve_by(given, input)
        self._count_voxels(output)
        if add_input is not None:
            output = output + add_input
        if self.act_type is not None:
            output._features = activate(output.features, self.act_type, self.act_alpha)
        return output

    def extra_repr(self) -> str:
        bias = ", bias=False" if self.bias is None else ""
        return f"{self.in_channels}, {self.out_channels}, {super().extra_repr()}{bias}"

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Load the parameters, from the layout that `constants.SAVED_WEIGHT_LAYOUT` names."""
        key, layout = f"{prefix}weight", constants.SAVED_WEIGHT_LAYOUT
        if layout and key in state_dict:
            converted = from_saved_layout(state_dict[key], layout, self.conv1x1)
            if converted.shape == self.weight.shape:  # Otherwise it is in no such layout.
                state_dict[key] = converted
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def _load_weight_different_layout(self, state: dict[str, Any], prefix: str, *_: object) -> None:
        """Supply a missing count of voxels. spconv's pickles name this method as a hook."""
        if self.get_max_num_voxels() is not None:
            _supply_voxel_count(self, state, prefix)

    def _convolve(self, input: SparseConvTensor) -> SparseConvTensor:
        weight: Tensor = self.weight
        if self.conv1x1:
            # spconv reads this weight's memory as [in, out], and checkpoints were trained so.
            weight = weight.reshape(weight.shape[::-1]).transpose(0, -1)
        convolve = partial(sparse.sparse_conv, input.features, weight, self.bias)
        if self.conv1x1:
            geometry, output = self._prepare_pointwise(input)
            output._features = convolve(geometry)
        elif self.inverse:
            geometry, output = self._prepare_inverse(input)
            output._features = sparse.sparse_conv(
                output.features, weight, self.bias, geometry, True
            )
        elif self.subm:
            output = self._run_over_window(input, sparse.submanifold_geometry, convolve)
        elif self.transposed:
            build = partial(sparse.transposed_geometry, output_padding=self.output_padding)
            output = self._run_over_window(input, build, convolve)
        else:
            output = self._run_over_window(input, sparse.strided_geometry, convolve)
        return output

    def _given_record(self, input: SparseConvTensor) -> Record | None:
        """Return the record to run over, if a program or spconv's pickle put it under the key."""
        key = self.indice_key
        stored: Record | None = input.find_indice_pair(key)
        if stored is None or isinstance(stored, LayerRecord) or self.conv1x1:
            return None
        if self.inverse:
            return stored
        where = sparse.window_of(self), input.indices, *input._extent()
        return stored if self.subm and can_reuse_for_submanifold(key, stored, *where) else None

    def _convolve_by(self, record: Record, input: SparseConvTensor) -> SparseConvTensor:
        """Run a submanifold or inverse layer over the pairs of a record that no layer here made."""
        features = self._features_to_invert(record, input) if self.inverse else input.features
        sparse.check_features(features, input.indices)
        rows = len(record.indices)
        if isinstance(record, IndiceData):
            own_rows = rows if self.subm else None
            tables = from_native(record.indice_pairs, record.indice_pair_num, own_rows, halved=True)
        else:
            tables = from_partners("pair_fwd", record.pair_fwd, len(input.indices))
        parameters = outputs_last(self.weight), self.bias
        features = convolve_by_taps(features, *parameters, *tables, rows, self.inverse)
        output = input.replace_feature(features)
        output.indices = sparse.plain_indices(record.indices)
        output.spatial_shape = list(record.spatial_shape)
        output.indice_dict = dict(input.indice_dict)
        return output

    def _check_options(self) -> None:
        if self.groups != 1:
            raise BadValueError(f"groups must be 1, as in spconv, not {self.groups}")
        if self.in_channels < 1 or self.out_channels < 1:
            raise ValueError(
                "in_channels and out_channels must be at least 1, "
                f"not {self.in_channels} and {self.out_channels}"
            )
        if self.conv1x1 and not self.subm and any(self.padding):
            raise BadValueError(f"kernel_size 1 with stride 1 needs padding 0, not {self.padding}")
        activation_name(self.act_type)

    def _prepare_pointwise(self, input: SparseConvTensor) -> tuple[Geometry, SparseConvTensor]:
        """Return the geometry of a one-tap kernel, and an output that awaits its features.

        Whatever the layer's kind, it keeps its input's sites and ignores its key.
        """
        shape, batch_size = input._extent()
        window = sparse.make_window(self.ndim, 1)
        geometry = sparse.submanifold_geometry(
            input.indices, shape, batch_size, window, input._carried
        )
        output = input.shadow_copy()
        output._place(sparse.plain_indices(input.indices), geometry._in_sites)
        if self.transposed:
            sizes = zip(geometry.in_shape, self.output_padding, strict=True)
            output.spatial_shape = [size + extra for size, extra in sizes]
        return geometry, output

    def _prepare_inverse(self, input: SparseConvTensor) -> tuple[Geometry, SparseConvTensor]:
        """Return the geometry stored under the key, and an output with the features to invert."""
        stored = input.find_indice_pair(self.indice_key)
        if stored is None:
            raise BadValueError(
                f"an inverse layer needs an earlier layer with indice_key {self.indice_key!r}, "
                f"but its input has the keys {list(input.indice_dict)}"
            )
        output = input.replace_feature(self._features_to_invert(stored, input))
        output._place(stored.indices, stored._geometry._in_sites)
        output.spatial_shape = stored.spatial_shape
        output.indice_dict = dict(input.indice_dict)
        return stored._geometry, output

    def _features_to_invert(self, stored: Record, input: SparseConvTensor) -> Tensor:
        where = sparse.window_of(self), input.indices, *input._extent()
        return features_to_invert(self.indice_key, stored, input.features, *where)


class _SubMConv(SparseConvolution):
    """The base of the submanifold convolutions, whose subclasses fix the number of axes."""

    _axes: ClassVar[int]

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
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            self._axes,
            in_channels,
            out_channels,
            kernel_size,
            stride,
            padding,
            dilation,
            groups,
            bias,
            subm=True,
            indice_key=indice_key,
            algo=algo,
            fp32_accum=fp32_accum,
            large_kernel_fast_algo=large_kernel_fast_algo,
            name=name,
        )


class _SparseConv(SparseConvolution):
    """The base of the strided convolutions, whose subclasses fix the number of axes."""

    _axes: ClassVar[int]
    _transposes: ClassVar[bool] = False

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
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            self._axes,
            in_channels,
            out_channels,
            kernel_size,
            stride,
            padding,
            dilation,
            groups,
            bias,
            transposed=self._transposes,
            indice_key=indice_key,
            algo=algo,
            fp32_accum=fp32_accum,
            record_voxel_count=record_voxel_count,
            large_kernel_fast_algo=large_kernel_fast_algo,
            name=name,
        )


class _SparseConvTranspose(_SparseConv):
    """The base of the transposed convolutions, whose subclasses fix the number of axes."""

    _transposes = True


class _SparseInverseConv(SparseConvolution):
    """The base of the inverse convolutions, whose subclasses fix the number of axes."""

    _axes: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        indice_key: str,
        bias: bool = True,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            self._axes,
            in_channels,
            out_channels,
            kernel_size,
            bias=bias,
            inverse=True,
            indice_key=indice_key,
            algo=algo,
            fp32_accum=fp32_accum,
            large_kernel_fast_algo=large_kernel_fast_algo,
            name=name,
        )


class SubMConv1d(_SubMConv):
    """A submanifold convolution over one axis, which is otherwise like `SubMConv3d`."""

    _axes = 1


class SubMConv2d(_SubMConv):
    """A submanifold convolution over two axes, which is otherwise like `SubMConv3d`."""

    _axes = 2


class SubMConv3d(_SubMConv):
    """A submanifold convolution over three axes, whose outputs lie at its input's sites.

    The rows keep their order, and the grid its shape. The kernel must be odd and is centred on each
    site, so `stride` and `padding` are ignored. `SparseConvolution` describes the arguments and the
    weight.
    """

    _axes = 3


class SubMConv4d(_SubMConv):
    """A submanifold convolution over four axes, which is otherwise like `SubMConv3d`."""

    _axes = 4


class SparseConv1d(_SparseConv):
    """A sparse convolution over one axis, which is otherwise like `SparseConv3d`."""

    _axes = 1


class SparseConv2d(_SparseConv):
    """A sparse convolution over two axes, which is otherwise like `SparseConv3d`."""

    _axes = 2


class SparseConv3d(_SparseConv):
    """A sparse convolution over three axes, with an output wherever a window holds an input.

    An axis of `n` cells becomes
    `(n + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1` cells, and the new sites
    are sorted. `SparseConvolution` describes the arguments and the weight.
    """

    _axes = 3


class SparseConv4d(_SparseConv):
    """A sparse convolution over four axes, which is otherwise like `SparseConv3d`."""

    _axes = 4


class SparseConvTranspose1d(_SparseConvTranspose):
    """A transposed convolution over one axis, which is otherwise like `SparseConvTranspose3d`."""

    _axes = 1


class SparseConvTranspose2d(_SparseConvTranspose):
    """A transposed convolution over two axes, which is otherwise like `SparseConvTranspose3d`."""

    _axes = 2


class SparseConvTranspose3d(_SparseConvTranspose):
    """A transposed convolution over three axes, which spreads each input over a finer grid.

    An axis of `n` cells becomes `(n - 1) * stride - 2 * padding + kernel_size` cells. As in spconv,
    dilation does not enlarge that, and sites beyond it are dropped. `SparseConvolution` describes
    the arguments and the weight.
    """

    _axes = 3


class SparseConvTranspose4d(_SparseConvTranspose):
    """A transposed convolution over four axes, which is otherwise like `SparseConvTranspose3d`."""

    _axes = 4


class SparseInverseConv1d(_SparseInverseConv):
    """An inverse convolution over one axis, which is otherwise like `SparseInverseConv3d`."""

    _axes = 1


class SparseInverseConv2d(_SparseInverseConv):
    """An inverse convolution over two axes, which is otherwise like `SparseInverseConv3d`."""

    _axes = 2


class SparseInverseConv3d(_SparseInverseConv):
    """An inverse convolution over three axes, which returns to an earlier layer's input sites.

    It runs backwards over the connections of the strided, transposed or pooling layer that stored
    `indice_key`, with weights of its own. It needs that layer's `kernel_size`, and that layer's
    output sites in their order. `SparseConvolution` describes the arguments and the weight.
    """

    _axes = 3


class SparseInverseConv4d(_SparseInverseConv):
    """An inverse convolution over four axes, which is otherwise like `SparseInverseConv3d`."""

    _axes = 4
