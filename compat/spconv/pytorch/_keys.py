"""What an `indice_key` stores, and the rules for using it again."""

from functools import cached_property

from torch import Tensor

from compat._ops.sparse import Geometry, SiteSnapshot, Window


class IndiceData:
    """A layer's geometry, under spconv's names. `indices` is what the layer was given."""

    def __init__(self, geometry: Geometry, indices: Tensor) -> None:
        self._geometry = geometry
        self._inputs = SiteSnapshot(geometry.in_indices, indices)

    @cached_property
    def _outputs(self) -> SiteSnapshot:
        return self._inputs if self.is_subm else SiteSnapshot(self._geometry.out_indices)

    @property
    def is_subm(self) -> bool:
        return self._geometry.kind == "submanifold"

    @property
    def indices(self) -> Tensor:
        return self._inputs.share()

    @property
    def out_indices(self) -> Tensor:
        return self._outputs.share()

    @property
    def spatial_shape(self) -> list[int]:
        return list(self._geometry.in_shape)

    @property
    def out_spatial_shape(self) -> list[int]:
        return list(self._geometry.out_shape)

    @property
    def ksize(self) -> list[int]:
        return list(self._geometry.window.size)

    @property
    def stride(self) -> list[int]:
        return list(self._geometry.window.stride)

    @property
    def padding(self) -> list[int]:
        return list(self._geometry.window.padding)

    @property
    def dilation(self) -> list[int]:
        return list(self._geometry.window.dilation)


def can_reuse_for_submanifold(
    key: object,
    stored: IndiceData,
    window: Window,
    indices: Tensor,
    shape: tuple[int, ...],
    batch_size: int,
) -> bool:
    """Whether the stored geometry is right for these sites. Raises where spconv refuses the key."""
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
