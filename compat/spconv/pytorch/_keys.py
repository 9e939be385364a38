"""What an `indice_key` stores, and the rules for using it again."""

from functools import cached_property

from torch import Tensor

from compat._ops.sparse import Geometry, SiteSnapshot, Window


class IndiceData:
    """What a layer stores under its `indice_key`: its window, and its input and output sites.

    Layers build it, and `SparseConvTensor.find_indice_pair` returns it. It has none of spconv's
    tables of pairs, since each backend keeps its own.

    Args:
        geometry: The layer's window and sites.
        indices: The `indices` that the layer was given, `[rows, 1 + axes]`.
    """

    def __init__(self, geometry: Geometry, indices: Tensor) -> None:
        self._geometry = geometry
        self._inputs = SiteSnapshot(geometry.in_indices, indices)

    @cached_property
    def _outputs(self) -> SiteSnapshot:
        return self._inputs if self.is_subm else SiteSnapshot(self._geometry.out_indices)

    @property
    def is_subm(self) -> bool:
        """Whether the layer was submanifold, so that its outputs lie at its input's sites."""
        return self._geometry.kind == "submanifold"

    @property
    def indices(self) -> Tensor:
        """The layer's input sites, as int32 `[rows, 1 + axes]`."""
        return self._inputs.share()

    @property
    def out_indices(self) -> Tensor:
        """The layer's output sites, as int32 `[output rows, 1 + axes]`."""
        return self._outputs.share()

    @property
    def spatial_shape(self) -> list[int]:
        """The size of the input's grid along each axis."""
        return list(self._geometry.in_shape)

    @property
    def out_spatial_shape(self) -> list[int]:
        """The size of the output's grid along each axis."""
        return list(self._geometry.out_shape)

    @property
    def ksize(self) -> list[int]:
        """The kernel's size along each axis."""
        return list(self._geometry.window.size)

    @property
    def stride(self) -> list[int]:
        """The stride along each axis, which is 1 for a submanifold layer."""
        return list(self._geometry.window.stride)

    @property
    def padding(self) -> list[int]:
        """The padding along each axis, which for a submanifold layer centres the kernel."""
        return list(self._geometry.window.padding)

    @property
    def dilation(self) -> list[int]:
        """The spacing of the kernel's taps along each axis."""
        return list(self._geometry.window.dilation)


def can_reuse_for_submanifold(
    key: object,
    stored: IndiceData,
    window: Window,
    indices: Tensor,
    shape: tuple[int, ...],
    batch_size: int,
) -> bool:
    """Return whether a submanifold layer can use the stored geometry on these sites.

    Raises:
        ValueError: If the key is of another kind of layer, kernel, grid or row count, which spconv
            refuses too.
    """
    geometry = stored._geometry
    if not stored.is_subm:
        raise ValueError(
            f"indice_key {key!r} belongs to a {geometry.kind} layer, "
            "and a submanifold layer can share only another submanifold layer's key"
        )
    _check_same(key, "kernel_size", stored.ksize, list(window.size))
    _check_same(key, "dilation", stored.dilation, list(window.dilation))
    _check_same(key, "spatial_shape", stored.spatial_shape, list(shape))
    _check_same(key, "row count", len(geometry.in_indices), len(indices))
    return batch_size == geometry.batch_size and stored._inputs.matches(indices)


def check_invertible(
    key: object,
    stored: IndiceData,
    window: Window,
    indices: Tensor,
    shape: tuple[int, ...],
    batch_size: int,
) -> None:
    """Raise `ValueError` unless an inverse layer's input is what the stored layer gave."""
    geometry = stored._geometry
    if stored.is_subm:
        raise ValueError(
            f"indice_key {key!r} belongs to a submanifold layer, "
            "and an inverse layer needs the key of a strided, transposed or pooling layer"
        )
    _check_same(key, "kernel_size", stored.ksize, list(window.size))
    _check_same(key, "output spatial_shape", stored.out_spatial_shape, list(shape))
    _check_same(key, "batch_size", geometry.batch_size, batch_size)
    _check_same(key, "output row count", len(geometry.out_indices), len(indices))
    if not stored._outputs.matches(indices):
        raise ValueError(
            f"an inverse layer needs the sites that the layer with indice_key {key!r} gave, "
            "in their order and on their device, but the input's indices differ"
        )


def _check_same(key: object, name: str, stored: object, given: object) -> None:
    if stored != given:
        raise ValueError(
            f"indice_key {key!r} was stored with {name} {stored}, but here it is {given}"
        )
