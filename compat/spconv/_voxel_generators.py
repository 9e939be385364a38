"""The voxel generators of spconv 1, for NumPy points. NumPy loads only when they run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from compat._ops import sparse
from compat._ops.voxels.heights import spans_of_height
from compat._ops.voxels.voxelize import make_voxel_grid, voxelize
from compat.cumm.tensorview import _as_torch

if TYPE_CHECKING:
    from numpy.typing import NDArray


def points_to_voxel(
    points: NDArray[Any],
    voxel_size: Any,
    coors_range: Any,
    coor_to_voxelidx: Any,
    max_points: int = 35,
    max_voxels: int = 20000,
    full_mean: bool = False,
    block_filtering: bool = True,
    block_factor: int = 1,
    block_size: int = 8,
    height_threshold: float = 0.2,
    height_high_threshold: float = 3.0,
    pad_output: bool = False,
) -> dict[str, Any]:
    """Group points by voxel, as `VoxelGeneratorV2` does with the same arguments.

    `coors_range` is its `point_cloud_range`, and `coor_to_voxelidx` is ignored.

    Returns:
        What `VoxelGeneratorV2.generate_multi_gpu` returns. With `block_filtering` and without
            `pad_output`, it has no padding.
    """
    blocks = block_factor, block_size, height_threshold, height_high_threshold
    options = max_points, max_voxels, full_mean, block_filtering, *blocks
    generator = _Generator(voxel_size, coors_range, *options)
    return generator._generate(points, None, pad_output or not block_filtering)


class _Generator:
    """The settings and the work of both generators, under the names that their pickles have."""

    _block_filtering = _full_mean = False

    def __init__(
        self,
        voxel_size: Sequence[float],
        point_cloud_range: Sequence[float],
        max_num_points: int,
        max_voxels: int = 20000,
        full_mean: bool = False,
        block_filtering: bool = False,
        block_factor: int = 8,
        block_size: int = 3,
        height_threshold: float = 0.1,
        height_high_threshold: float = 2.0,
    ) -> None:
        import numpy as np

        if len(voxel_size) != 3:
            raise ValueError(f"voxel_size must have 3 values, not {list(voxel_size)}")
        self._grid_size = np.array(make_voxel_grid(voxel_size, point_cloud_range).cells, np.int64)
        self._voxel_size = np.array(voxel_size, np.float32)
        self._point_cloud_range = np.array(point_cloud_range, np.float32)
        self._max_num_points, self._max_voxels = max_num_points, max_voxels
        self._full_mean, self._block_filtering = full_mean, block_filtering
        self._block_factor, self._block_size = block_factor, block_size
        self._height_threshold = height_threshold
        self._height_high_threshold = height_high_threshold

    @property
    def voxel_size(self) -> NDArray[Any]:
        """A voxel's size, as float32 (x, y, z)."""
        return self._voxel_size

    @property
    def max_num_points_per_voxel(self) -> int:
        """The most points that a voxel keeps."""
        return self._max_num_points

    @property
    def point_cloud_range(self) -> NDArray[Any]:
        """The grid's minima and then its maxima, as float32."""
        return self._point_cloud_range

    @property
    def grid_size(self) -> NDArray[Any]:
        """The cells along each axis, as int64 (x, y, z). spconv 2 has the reverse order."""
        return self._grid_size

    def _generate(self, points: Any, max_voxels: int | None, padded: bool) -> dict[str, Any]:
        import numpy as np

        most = int(max_voxels or self._max_voxels)
        grid = make_voxel_grid(self._voxel_size.tolist(), self._point_cloud_range.tolist())
        voxels, sites, counts, _ = voxelize(_as_torch(points), grid, most, self._max_num_points)
        if self._block_filtering:
            blocks = self._block_factor, self._block_size
            spans = spans_of_height(voxels, sites, counts, grid, *blocks)
            kept = (spans > self._height_threshold) & (spans < self._height_high_threshold)
            voxels, sites, counts = voxels[kept], sites[kept], counts[kept]
        if self._full_mean:
            voxels = sparse.pad_with_mean(voxels, counts)
        # The rest is in NumPy, since torch's threads hang in a forked process.
        is_point = np.arange(self._max_num_points)[:, None] < counts.numpy()[:, None, None]
        arrays = {
            "voxels": voxels.numpy(),
            "coordinates": sites.numpy(),
            "num_points_per_voxel": counts.numpy(),
            "voxel_point_mask": is_point.astype(voxels.numpy().dtype),
        }
        if padded:
            for name, array in arrays.items():
                arrays[name] = np.zeros((most, *array.shape[1:]), array.dtype)
                arrays[name][: len(array)] = array
        return {**arrays, "voxel_num": len(counts)}


class VoxelGeneratorV2(_Generator):
    """spconv 1's voxel generator, which returns a dictionary of NumPy arrays.

    Args:
        voxel_size: A voxel's size, in (x, y, z) order and the points' units.
        point_cloud_range: The grid's bounds in the same order, the minima and then the maxima.
        max_num_points: The most points to keep in a voxel. Later ones are dropped.
        max_voxels: The most voxels to return. Those that appear later are dropped.
        full_mean: Whether to pad each voxel with the mean of its points, instead of zeros.
        block_filtering: Whether to keep only the voxels around which the points' range of z lies
            between the two thresholds.
        block_factor: The cells along each side of a block of the ground.
        block_size: The blocks along each side of the square around a voxel.
        height_threshold: The range of z must be above this.
        height_high_threshold: The range of z must be below this.
    """

    def generate(self, points: NDArray[Any], max_voxels: int | None = None) -> dict[str, Any]:
        """Group points by voxel, with the voxels in order of first appearance.

        Args:
            points: Floating rows that start with (x, y, z), `[points, columns]`.
            max_voxels: A limit for this call, in place of the generator's.

        Returns:
            A dictionary. `voxels` is `[voxels, max_num_points, columns]` in the points' dtype, and
                `voxel_point_mask` is `[voxels, max_num_points, 1]`, with 1 for each point kept.
                `coordinates` is int32 `[voxels, 3]` in (z, y, x) order, `num_points_per_voxel` is
                int32 `[voxels]`, and `voxel_num` is their number.
        """
        return self._generate(points, max_voxels, padded=False)

    def generate_multi_gpu(
        self, points: NDArray[Any], max_voxels: int | None = None
    ) -> dict[str, Any]:
        """Return what `generate` does, with each array padded with zeros to `max_voxels` rows."""
        return self._generate(points, max_voxels, padded=True)


class VoxelGenerator(_Generator):
    """spconv 1's first voxel generator, with the first arguments of `VoxelGeneratorV2`.

    It pads with zeros by default and filters nothing, as in spconv 1.0.
    """

    def __init__(
        self,
        voxel_size: Sequence[float],
        point_cloud_range: Sequence[float],
        max_num_points: int,
        max_voxels: int = 20000,
        full_mean: bool = False,
    ) -> None:
        super().__init__(voxel_size, point_cloud_range, max_num_points, max_voxels, full_mean)

    def generate(self, points: NDArray[Any], max_voxels: int | None = None) -> tuple[Any, ...]:
        """Return the `voxels`, `coordinates` and `num_points_per_voxel` of `VoxelGeneratorV2`."""
        return tuple(self._generate(points, max_voxels, padded=False).values())[:3]

    def generate_multi_gpu(
        self, points: NDArray[Any], max_voxels: int | None = None
    ) -> tuple[Any, ...]:
        """Return what `generate` does, with each array padded with zeros to `max_voxels` rows."""
        return tuple(self._generate(points, max_voxels, padded=True).values())[:3]
