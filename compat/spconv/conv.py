"""spconv 1's convolutions, whose weights are `[*kernel_size, in_channels, out_channels]`."""

import math
from typing import Any, ClassVar

from torch import Tensor

from compat._ops import sparse
from compat._ops.sparse import PerAxis
from compat._ops.sparse.spconv_tables import from_native, is_off_centre, off_centre_tables
from compat._ops.sparse.tap_tables import convolve_by_taps
from compat._ops.sparse.weight_layouts import to_first_layout
from compat._shared.spconv1 import conv as spconv1_conv
from compat._shared.spconv1.placement import convolve, first_taps
from compat.spconv import ops
from compat.spconv._entries import (
    Entry,
    LayerEntry,
    Tables,
    as_entry,
    ends_at,
    makes_the_same,
    starts_at,
)
from compat.spconv._tensor import SparseConvTensor, check_sparse
from compat.spconv.core import ConvAlgo


class SparseConvolution(spconv1_conv.SparseConvolution):
    """The base of spconv 1's convolutions, which takes the number of axes and the kind.

    The arguments are those of `spconv.pytorch.conv.SparseConvolution`, and `fused_bn`, `use_hash`
    and `algo` change nothing. `weight` is `[*kernel_size, in_channels, out_channels]`. A checkpoint
    whose weight has the shape of spconv 2's, and not this one, is converted as it loads.

    Three rules of spconv 1 hold, because checkpoints were trained with them.

    - A kernel of one tap keeps its input's sites, whatever its kind, stride or key.
    - A layer whose key was stored for the same sites uses that key's neighbours, even those of
      another kernel. Its weight's first taps go with them in order.
    - A submanifold layer pads by `kernel_size // 2` whatever its dilation, and its middle tap reads
      the row itself. Its kernel may be even.

    Raises:
        RuntimeError: If `groups` is not 1, or an axis has both a stride and a dilation over 1.
        ValueError: If a size or a number of channels is out of range.
    """

    mode = "mmcv"  # It draws weights as spconv 1 does, whose pickles lack this.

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
        use_hash: bool = False,
        algo: ConvAlgo = ConvAlgo.Native,
    ) -> None:
        sizes = ndim, in_channels, out_channels, kernel_size, stride, padding, dilation, groups
        kind = subm, output_padding, transposed, inverse
        super().__init__(*sizes, bias, *kind, indice_key, fused_bn)
        self.use_hash, self.algo = use_hash, getattr(algo, "value", algo)

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:  # type: ignore[override]
        """Convolve a sparse tensor. The features, the weight and the bias get gradients.

        Args:
            input: A tensor with `ndim` axes and features `[rows, in_channels]`.

        Returns:
            A tensor with features `[output rows, out_channels]`, which shares the input's
                `indice_dict`. New sites are sorted, and a submanifold or inverse layer keeps the
                order of those it returns to.

        Raises:
            TypeError: If `input` is not spconv 1's `SparseConvTensor`.
            ValueError: If a site is outside the grid, the shapes do not fit, or what is stored
                under `indice_key` does not suit this layer.
        """
        check_sparse(self, input)
        if self.inverse and not self.conv1x1:
            entry, features = self._entry_to_invert(input)
        else:
            entry, features = self._entry_for(input), input.features
        if isinstance(entry, Tables):
            output = self._convolve_by(entry, input)
        else:
            output = self._convolve_over(entry, input, features)
        if self.subm or self.conv1x1:
            output.spatial_shape = input.spatial_shape
        output.indice_dict, output.grid = input.indice_dict, input.grid
        return output

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Load the parameters, and convert a weight that can only be spconv 2's."""
        key, (*kernel, inputs, outputs) = f"{prefix}weight", self.weight.shape
        shape = getattr(state_dict.get(key), "shape", None)
        if shape != self.weight.shape and shape == (outputs, *kernel, inputs):
            pointwise = self.conv1x1 and (self.subm or math.prod(self.stride) == 1)
            state_dict[key] = to_first_layout(state_dict[key], pointwise)
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def _entry_for(self, x: SparseConvTensor) -> Entry:
        """Return the entry under the layer's key if it is for these sites, or else a new one."""
        where, window = (x.indices, *x._extent()), sparse.window_of(self)
        if self.conv1x1:
            return LayerEntry(sparse.submanifold_geometry(*where, window, x._carried), x.indices)
        entry = as_entry(x.find_indice_pair(self.indice_key))
        # A submanifold layer loses nothing by passing over an entry that it would make again.
        is_alike = self.subm and makes_the_same(entry, window)
        if entry is not None and starts_at(entry, *where, may_miss=is_alike):
            self._check_reusable(entry, x)
            return entry
        if self.subm and is_off_centre(window):
            sites, pairs, counts = off_centre_tables(*where, window)
            private = sites.clone()  # Models edit `indices` in place.
            entry = Tables(private, private, pairs, counts, x.spatial_shape)
        else:
            kind, carried = (self.output_padding, self.subm, self.transposed), x._carried
            if is_alike and isinstance(entry, LayerEntry):
                carried = sparse.carried_by_key(entry.geometry._in_sites, carried)
            geometry = sparse.geometry_of_kind(*where, window, *kind, carried)
            entry = LayerEntry(geometry, x.indices)
        if self.indice_key is not None:
            x.indice_dict[self.indice_key] = entry
        return entry

    def _entry_to_invert(self, x: SparseConvTensor) -> tuple[Entry, Tensor]:
        """Return the key's entry and the features, once `x` is known to be at its outputs."""
        entry = as_entry(x.find_indice_pair(self.indice_key))
        message = (
            f"an inverse layer needs the sites that the layer with indice_key "
            f"{self.indice_key!r} gave, in their order; the keys are {list(x.indice_dict)}"
        )
        if entry is None or (isinstance(entry, Tables) and not ends_at(entry, x.indices)):
            raise ValueError(message)
        if isinstance(entry, Tables) or entry.outputs.matches(x.indices, may_miss=True):
            return entry, x.features
        sites = entry.geometry.out_indices
        return entry, sparse.require_same_sites(x.features, sites, x.indices, message)

    def _check_reusable(self, entry: Entry, x: SparseConvTensor) -> None:
        """Raise `ValueError` if the entry's outputs are not of this layer's kind and grid."""
        if isinstance(entry, Tables):
            fits = not self.subm or ends_at(entry, x.indices)
        else:
            stored = entry.geometry.kind == "submanifold", list(entry.geometry.out_shape)
            fits = stored == (self.subm, self._out_shape(x))
        if not fits:
            raise ValueError(
                f"indice_key {self.indice_key!r} was stored by a layer of another kind or with "
                "another output shape, so this layer needs a key of its own"
            )

    def _out_shape(self, x: SparseConvTensor) -> list[int]:
        shape = list(x._extent()[0])
        window = self.kernel_size, self.stride, self.padding, self.dilation
        if self.subm:
            return shape
        if self.transposed:
            return ops.get_deconv_output_size(shape, *window, self.output_padding)
        return ops.get_conv_output_size(shape, *window)

    def _first_taps(self, taps: int) -> Tensor:
        """Return the weight for stored pairs of so many taps, as `[taps, in, out]`."""
        return first_taps(self.weight, taps, self.indice_key, exactly=self.inverse)

    def _convolve_over(
        self, entry: LayerEntry, x: SparseConvTensor, features: Tensor
    ) -> SparseConvTensor:
        """Convolve over a layer's geometry, on any backend."""
        geometry, inverse = entry.geometry, bool(self.inverse and not self.conv1x1)
        weight = self._first_taps(geometry.window.volume).unflatten(0, geometry.window.size)
        features = convolve(features, weight, self.bias, geometry, inverse)
        if inverse or geometry.kind == "submanifold":
            indices, shape, sites = entry.inputs.share(), geometry.in_shape, geometry._in_sites
        else:
            indices, shape, sites = entry.outputs.share(), geometry.out_shape, geometry._out_sites
        output = SparseConvTensor(features, indices, list(shape), x.batch_size)
        output._place(indices, sites)
        return output

    def _convolve_by(self, entry: Tables, x: SparseConvTensor) -> SparseConvTensor:
        """Convolve over explicit tables, in plain torch."""
        sparse.check_features(x.features, x.indices)
        indices = entry.indices if self.inverse else entry.out_indices
        shape = list(entry.spatial_shape) if self.inverse else self._out_shape(x)
        own_rows = len(indices) if self.subm else None
        table, counts = from_native(entry.indice_pairs, entry.indice_pair_num, own_rows)
        parameters = self._first_taps(len(counts)), self.bias
        features = convolve_by_taps(
            x.features, *parameters, table, counts, len(indices), self.inverse
        )
        return SparseConvTensor(features, indices.clone(), shape, x.batch_size)


class _ConvWithFixedAxes(SparseConvolution):
    """The constructor of the convolutions whose class fixes their axes and their kind."""

    _axes: ClassVar[int]
    _kind: ClassVar[str] = "strided"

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
        use_hash: bool = False,
        algo: ConvAlgo = ConvAlgo.Native,
    ) -> None:
        super().__init__(
            self._axes,
            *(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias),
            subm=self._kind == "submanifold",
            transposed=self._kind == "transposed",
            indice_key=indice_key,
            use_hash=use_hash,
            algo=algo,
        )


class _InverseConv(SparseConvolution):
    """The constructor of the inverse convolutions, whose subclasses fix the number of axes."""

    _axes: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        indice_key: str,
        bias: bool = True,
        algo: ConvAlgo = ConvAlgo.Native,
    ) -> None:
        sizes = self._axes, in_channels, out_channels, kernel_size
        super().__init__(*sizes, bias=bias, inverse=True, indice_key=indice_key, algo=algo)


class SubMConv2d(_ConvWithFixedAxes):
    """spconv 1's submanifold convolution over two axes. `SparseConvolution` describes it."""

    _axes, _kind = 2, "submanifold"


class SubMConv3d(_ConvWithFixedAxes):
    """spconv 1's submanifold convolution over three axes. `SparseConvolution` describes it."""

    _axes, _kind = 3, "submanifold"


class SubMConv4d(_ConvWithFixedAxes):
    """spconv 1's submanifold convolution over four axes. `SparseConvolution` describes it."""

    _axes, _kind = 4, "submanifold"


class SparseConv2d(_ConvWithFixedAxes):
    """spconv 1's strided convolution over two axes. `SparseConvolution` describes it."""

    _axes = 2


class SparseConv3d(_ConvWithFixedAxes):
    """spconv 1's strided convolution over three axes. `SparseConvolution` describes it."""

    _axes = 3


class SparseConv4d(_ConvWithFixedAxes):
    """spconv 1's strided convolution over four axes. `SparseConvolution` describes it."""

    _axes = 4


class SparseConvTranspose2d(_ConvWithFixedAxes):
    """spconv 1's transposed convolution over two axes. `SparseConvolution` describes it."""

    _axes, _kind = 2, "transposed"


class SparseConvTranspose3d(_ConvWithFixedAxes):
    """spconv 1's transposed convolution over three axes. `SparseConvolution` describes it."""

    _axes, _kind = 3, "transposed"


class SparseInverseConv2d(_InverseConv):
    """spconv 1's inverse convolution over two axes. `SparseConvolution` describes it."""

    _axes = 2


class SparseInverseConv3d(_InverseConv):
    """spconv 1's inverse convolution over three axes. `SparseConvolution` describes it."""

    _axes = 3
