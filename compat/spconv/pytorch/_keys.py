"""What a layer stores under its `indice_key`, and the rules for using a key again."""

# A layer's record has read-only properties in the place of its base's fields.
# mypy: disable-error-code="override"

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor

from compat._base.compiling import is_known
from compat._base.errors import BadValueError
from compat._ops.sparse import (
    Geometry,
    SiteSnapshot,
    Window,
    require_same_sites,
    same_batch_size,
    same_sites,
)
from compat._ops.sparse.spconv_tables import MaskedTables, masked_tables, native_tables
from compat.spconv.core import ConvAlgo
from compat.spconv.pytorch import _records
from compat.spconv.pytorch._records import Record


class IndiceData(_records.IndiceData):
    """A layer's geometry, which gives spconv's tables on demand. Backends keep their own.

    Args:
        geometry: The layer's window and sites.
        indices: The `indices` that the layer was given, `[rows, 1 + axes]`.
        algo: The layer's `algo`.
    """

    algo = ConvAlgo.Native  # Old pickles lack it.
    in_voxel_num = out_voxel_num = None
    _new_sites: SiteSnapshot | None = None

    def __init__(self, geometry: Geometry, indices: Tensor, algo: ConvAlgo) -> None:
        self._geometry = geometry
        self._inputs = SiteSnapshot(geometry.in_indices, indices)
        self.algo = algo

    @property
    def _outputs(self) -> SiteSnapshot:
        if self._new_sites is None and not self.is_subm:
            self._new_sites = SiteSnapshot(self._geometry.out_indices)
        return self._inputs if self._new_sites is None else self._new_sites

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

    @property
    def indice_pairs(self) -> Tensor:
        return self._native()[1]

    @property
    def indice_pair_num(self) -> Tensor:
        return self._native()[2]

    @property
    def pair_fwd(self) -> Tensor:
        return self._masked().pair_fwd

    @property
    def pair_bwd(self) -> Tensor:
        return self._masked().pair_bwd

    @property
    def pair_mask_fwd_splits(self) -> list[Tensor]:
        return self._masked().masks_fwd

    @property
    def pair_mask_bwd_splits(self) -> list[Tensor]:
        return self._masked().masks_bwd

    @property
    def mask_argsort_fwd_splits(self) -> list[Tensor]:
        return self._masked().order_fwd

    @property
    def mask_argsort_bwd_splits(self) -> list[Tensor]:
        return self._masked().order_bwd

    @property
    def masks(self) -> list[Any]:
        return self._masked().masks

    def _native(self) -> tuple[Tensor, Tensor, Tensor]:
        return self._geometry.tables("spconv's native", partial(native_tables, halved=True))

    def _masked(self) -> MaskedTables:
        split = getattr(self.algo, "name", None) == ConvAlgo.MaskSplitImplicitGemm.name
        return self._geometry.tables("spconv's masked", partial(masked_tables, split=split))


class ImplicitGemmIndiceData(IndiceData, _records.ImplicitGemmIndiceData):  # type: ignore[misc]
    """The record of a layer that asks for implicit GEMM, which programs tell by its class."""


# The classes have the names that spconv and pickles give them. These tell them from their bases.
LayerRecord = IndiceData
ImplicitGemmLayerRecord = ImplicitGemmIndiceData


def can_reuse_for_submanifold(
    key: object,
    stored: Record,
    window: Window,
    indices: Tensor,
    shape: tuple[int, ...],
    batch_size: int,
) -> bool:
    """Return whether a submanifold layer can use what is stored on these sites.

    Raises:
        ValueError: If the key is of another kind of layer, kernel, grid or row count, which spconv
            refuses too.
    """
    if not stored.is_subm:
        kind = stored._geometry.kind if isinstance(stored, LayerRecord) else "strided"
        raise BadValueError(
            f"indice_key {key!r} belongs to a {kind} layer, "
            "and a submanifold layer can share only another submanifold layer's key"
        )
    _check_same_sizes(key, "kernel_size", stored.ksize, window.size)
    _check_same_sizes(key, "dilation", stored.dilation, window.dilation)
    _check_same_sizes(key, "spatial_shape", stored.spatial_shape, shape)
    if not isinstance(stored, LayerRecord):
        _check_same(key, "row count", len(stored.indices), len(indices))
        return same_sites(stored.indices, indices)
    _check_same(key, "row count", stored._geometry.in_indices.shape[0], indices.shape[0])
    has_its_batch = same_batch_size(batch_size, stored._geometry.batch_size)
    return has_its_batch and stored._inputs.matches(indices, may_miss=True)


def features_to_invert(
    key: object,
    stored: Record,
    features: Tensor,
    window: Window,
    indices: Tensor,
    shape: tuple[int, ...],
    batch_size: int,
) -> Tensor:
    """Return an inverse layer's `features`, once its input is what the stored layer gave."""
    if stored.is_subm:
        raise BadValueError(
            f"indice_key {key!r} belongs to a submanifold layer, "
            "and an inverse layer needs the key of a strided, transposed or pooling layer"
        )
    _check_same_sizes(key, "kernel_size", stored.ksize, window.size)
    _check_same_sizes(key, "output spatial_shape", stored.out_spatial_shape, shape)
    if isinstance(stored, LayerRecord):
        _check_same(key, "batch_size", stored._geometry.batch_size, batch_size)
        _check_same(
            key, "output row count", stored._geometry.out_indices.shape[0], indices.shape[0]
        )
        sites, matches = (
            stored._geometry.out_indices,
            stored._outputs.matches(indices, may_miss=True),
        )
    else:
        sites, matches = stored.out_indices, same_sites(stored.out_indices, indices)
    if matches:
        return features
    message = (
        f"an inverse layer needs the sites that the layer with indice_key {key!r} gave, "
        "in their order and on their device, but the input's indices differ"
    )
    return require_same_sites(features, sites, indices, message)


def _check_same_sizes(key: object, name: str, stored: Sequence[int], given: Sequence[int]) -> None:
    _check_same(key, name, list(stored), list(given))


def _check_same(key: object, name: str, stored: Any, given: Any) -> None:
    if is_known(stored != given):
        raise ValueError(
            f"indice_key {key!r} was stored with {name} {stored}, but here it is {given}"
        )
