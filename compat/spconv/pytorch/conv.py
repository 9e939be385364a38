"""Sparse convolutions: submanifold, strided, transposed and inverse, in one to four dimensions."""

import math
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from compat._ops import sparse
from compat._ops.sparse import Geometry, PerAxis
from compat.spconv.core import ConvAlgo
from compat.spconv.pytorch._keys import check_invertible
from compat.spconv.pytorch._operands import check_sparse
from compat.spconv.pytorch._windowed import WindowedModule
from compat.spconv.pytorch.core import SparseConvTensor


class SparseConvolution(WindowedModule):
    """The base of every convolution. `weight` is `[out, *kernel, in]`."""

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
        sparse.announce_sparse_conv()

    def reset_parameters(self) -> None:
        """Uniform within 1 / sqrt(fan in), drawn as spconv draws them from the same seed."""
        nn.init.kaiming_uniform_(self.weight, a=math.sqrt(5))
        if self.bias is not None:
            bound = 1 / math.sqrt(self.in_channels * math.prod(self.kernel_size))
            nn.init.uniform_(self.bias, -bound, bound)

    def is_inverseable(self) -> bool:
        return self.indice_key is not None and not self.subm

    def forward(
        self, input: SparseConvTensor, add_input: SparseConvTensor | None = None
    ) -> SparseConvTensor:
        """Convolve `input`, then add the features of `add_input` row by row."""
        check_sparse(type(self).__name__, input)
        weight: Tensor = self.weight
        if self.conv1x1:
            # spconv reads this weight's memory as [in, out], and checkpoints were trained so.
            weight = weight.reshape(weight.shape[::-1]).transpose(0, -1)
        inverse = self.inverse and not self.conv1x1
        convolve = partial(sparse.sparse_conv, input.features, weight, self.bias, inverse=inverse)
        if self.conv1x1:
            geometry, output = self._prepare_pointwise(input)
            output._features = convolve(geometry)
        elif self.inverse:
            geometry, output = self._prepare_inverse(input)
            output._features = convolve(geometry)
        elif self.subm:
            output = self._run_over_window(input, sparse.submanifold_geometry, convolve)
        elif self.transposed:
            build = partial(sparse.transposed_geometry, output_padding=self.output_padding)
            output = self._run_over_window(input, build, convolve)
        else:
            output = self._run_over_window(input, sparse.strided_geometry, convolve)
        self._count_voxels(output)
        return output if add_input is None else output + add_input

    def extra_repr(self) -> str:
        bias = ", bias=False" if self.bias is None else ""
        return f"{self.in_channels}, {self.out_channels}, {super().extra_repr()}{bias}"

    def _check_options(self) -> None:
        if self.groups != 1:
            raise ValueError(f"groups must be 1, as in spconv, not {self.groups}")
        if self.in_channels < 1 or self.out_channels < 1:
            raise ValueError(
                "in_channels and out_channels must be at least 1, "
                f"not {self.in_channels} and {self.out_channels}"
            )
        if self.conv1x1 and not self.subm and any(self.padding):
            raise ValueError(f"kernel_size 1 with stride 1 needs padding 0, not {self.padding}")
        # cumm calls its absent activation None_.
        if self.act_type is not None and getattr(self.act_type, "name", "") != "None_":
            raise NotImplementedError(
                f"act_type {self.act_type} is not offered; put the activation after the layer"
            )

    def _prepare_pointwise(self, input: SparseConvTensor) -> tuple[Geometry, SparseConvTensor]:
        """Whatever the layer's kind, it keeps its input's sites and ignores its key."""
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
        stored = input.find_indice_pair(self.indice_key)
        if stored is None:
            raise ValueError(
                f"an inverse layer needs an earlier layer with indice_key {self.indice_key!r}, "
                f"but its input has the keys {list(input.indice_dict)}"
            )
        check_invertible(
            self.indice_key, stored, sparse.window_of(self), input.indices, *input._extent()
        )
        output = input.shadow_copy()
        output._place(stored.indices, stored._geometry._in_sites)
        output.spatial_shape = stored.spatial_shape
        output.indice_dict = dict(input.indice_dict)
        return stored._geometry, output


class _SubMConv(SparseConvolution):
    """Outputs lie at the input's sites, in its order. Stride and padding are ignored."""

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
    """Outputs lie at every site that an input reaches, sorted."""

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
    """Each input spreads over a window of a finer grid."""

    _transposes = True


class _SparseInverseConv(SparseConvolution):
    """Goes back to the input sites of the layer that stored `indice_key`."""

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
    _axes = 1


class SubMConv2d(_SubMConv):
    _axes = 2


class SubMConv3d(_SubMConv):
    _axes = 3


class SubMConv4d(_SubMConv):
    _axes = 4


class SparseConv1d(_SparseConv):
    _axes = 1


class SparseConv2d(_SparseConv):
    _axes = 2


class SparseConv3d(_SparseConv):
    _axes = 3


class SparseConv4d(_SparseConv):
    _axes = 4


class SparseConvTranspose1d(_SparseConvTranspose):
    _axes = 1


class SparseConvTranspose2d(_SparseConvTranspose):
    _axes = 2


class SparseConvTranspose3d(_SparseConvTranspose):
    _axes = 3


class SparseConvTranspose4d(_SparseConvTranspose):
    _axes = 4


class SparseInverseConv1d(_SparseInverseConv):
    _axes = 1


class SparseInverseConv2d(_SparseInverseConv):
    _axes = 2


class SparseInverseConv3d(_SparseInverseConv):
    _axes = 3


class SparseInverseConv4d(_SparseInverseConv):
    _axes = 4
