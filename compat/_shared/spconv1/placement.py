"""What a layer stores under its `indice_key`, and the convolution that runs over it."""

from torch import Tensor

from compat._base.exporting import moved_axis
from compat._ops import sparse
from compat._ops._checks.tensors import check_floating
from compat._ops.sparse import Geometry, SiteSnapshot, Window
from compat._ops.sparse.sites import Carried


class Placement:
    """A layer's geometry, with the means to tell whether a caller's `indices` still match it."""

    # A submanifold layer's own kernel size, which its geometry has rounded up to odd numbers.
    kernel_size: tuple[int, ...] | None = None

    def __init__(self, geometry: Geometry, indices: Tensor) -> None:
        self.geometry = geometry
        self.inputs = SiteSnapshot(geometry.in_indices, indices)
        self._outputs: SiteSnapshot | None = None

    @property
    def outputs(self) -> SiteSnapshot:
        """The snapshot of the output sites, made on first use since finding them takes work."""
        if self._outputs is None:
            self._outputs = SiteSnapshot(self.geometry.out_indices)
        return self._outputs


def fits_submanifold(
    known: Placement,
    indices: Tensor,
    shape: tuple[int, ...],
    batch_size: int,
    window: Window,
    *,
    may_miss: bool = False,
) -> bool:
    """Return whether a submanifold layer with this window stored `known` for these sites."""
    old, window = known.geometry, sparse.odd_window(window)
    had = old.kind, old.in_shape, old.window.size, old.window.dilation
    wanted = "submanifold", shape, window.size, window.dilation
    return (
        had == wanted
        and sparse.same_batch_size(old.batch_size, batch_size)
        and known.inputs.matches(indices, may_miss=may_miss)
    )


def submanifold_placement(
    known: object,
    indices: Tensor,
    shape: tuple[int, ...],
    batch_size: int,
    window: Window,
    carried: Carried | None = None,
) -> Placement:
    """Return `known` if it is right for this submanifold call, and otherwise a new placement.

    The original libraries reuse whatever is stored, even for other sites or another kernel.
    """
    if isinstance(known, Placement):
        if fits_submanifold(known, indices, shape, batch_size, window, may_miss=True):
            return known
        if known.geometry.kind == "submanifold":
            carried = sparse.carried_by_key(known.geometry._in_sites, carried)
    geometry = sparse.submanifold_geometry(
        indices, shape, batch_size, sparse.odd_window(window), carried
    )
    placement = Placement(geometry, indices)
    placement.kernel_size = window.size
    return placement


def first_taps(weight: Tensor, taps: int, key: object, exactly: bool = False) -> Tensor:
    """Return the part of a `[*kernel, in, out]` weight for a key's pairs, as `[taps, in, out]`."""
    by_tap = weight.flatten(0, -3)
    if len(by_tap) < taps or (exactly and len(by_tap) != taps):
        raise ValueError(
            f"indice_key {key!r} was stored with a kernel of {taps} taps, "
            f"but kernel_size {list(weight.shape[:-2])} has {len(by_tap)}"
        )
    return by_tap[:taps]


def convolve(
    features: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, inverse: bool = False
) -> Tensor:
    """Convolve with a `[*kernel, in, out]` weight, which is first cast to the features' dtype."""
    check_floating("features", features)
    check_floating("weight", weight)
    if geometry.kind == "submanifold":
        weight, inverse = sparse.centred_weight(weight, inverse), False
    weight = moved_axis(weight, -1, 0).to(features.dtype)
    bias = None if bias is None else bias.to(features.dtype)
    return sparse.sparse_conv(features, weight, bias, geometry, inverse)
