"""What the layers and the functional calls share."""

from torch import Tensor

from compat._ops import sparse
from compat._ops._checks.tensors import check_floating
from compat._ops.sparse import Geometry, SiteSnapshot, Window
from compat._ops.sparse.sites import Carried


class Placement:
    """A geometry, and a way to tell whether a caller's tensors still hold its sites."""

    def __init__(self, geometry: Geometry, indices: Tensor) -> None:
        self.geometry = geometry
        self.inputs = SiteSnapshot(geometry.in_indices, indices)
        self._outputs: SiteSnapshot | None = None

    @property
    def outputs(self) -> SiteSnapshot:
        if self._outputs is None:
            self._outputs = SiteSnapshot(self.geometry.out_indices)
        return self._outputs


def submanifold_placement(
    known: object,
    indices: Tensor,
    shape: tuple[int, ...],
    batch_size: int,
    window: Window,
    carried: Carried | None = None,
) -> Placement:
    """`known`, if it is right for this call. The vendor uses whatever it is given."""
    if isinstance(known, Placement):
        old = known.geometry
        had = old.kind, old.in_shape, old.batch_size, old.window.size, old.window.dilation
        wanted = "submanifold", shape, batch_size, window.size, window.dilation
        if had == wanted and known.inputs.matches(indices):
            return known
    geometry = sparse.submanifold_geometry(indices, shape, batch_size, window, carried)
    return Placement(geometry, indices)


def convolve(
    features: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, inverse: bool = False
) -> Tensor:
    """`weight` is `[*kernel, in, out]`. As in the vendor's layer, it takes the features' dtype."""
    check_floating("features", features)
    check_floating("weight", weight)
    weight = weight.movedim(-1, 0).to(features.dtype)
    bias = None if bias is None else bias.to(features.dtype)
    return sparse.sparse_conv(features, weight, bias, geometry, inverse)
