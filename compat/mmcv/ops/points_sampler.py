"""Layers that sample the furthest points by position, by features or by both."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from compat._base.errors import BadValueError
from compat._ops._checks.tensors import check_shape
from compat._ops.points.groups import feature_distances, with_coordinates
from compat.mmcv.ops.furthest_point_sample import (
    furthest_point_sample,
    furthest_point_sample_with_dist,
)

__all__ = [
    "DFPSSampler",
    "FFPSSampler",
    "FSSampler",
    "PointsSampler",
    "calc_square_dist",
    "get_sampler_cls",
]


def calc_square_dist(point_feat_a: Tensor, point_feat_b: Tensor, norm: bool = True) -> Tensor:
    """Return the squared Euclidean distance between each pair of feature vectors, or a scaled root.

    Args:
        point_feat_a: `[batch, n, channels]`.
        point_feat_b: `[batch, m, channels]`.
        norm: Whether to return the plain distance divided by `channels`, as mmcv does, in place of
            the squared distance.

    Returns:
        `[batch, n, m]`, in float32 or wider.
    """
    return feature_distances(point_feat_a, point_feat_b, norm)


class DFPSSampler(nn.Module):
    """A layer that samples the furthest points by their positions (D-FPS)."""

    def forward(self, points: Tensor, features: Tensor | None, npoint: int) -> Tensor:
        """Return the int32 indices, `[batch, npoint]`, that `furthest_point_sample` chooses.

        Args:
            points: `[batch, points, 3]`.
            features: Ignored.
            npoint: How many points to choose from each sample.
        """
        return furthest_point_sample(points, npoint)


class FFPSSampler(nn.Module):
    """A layer that samples the furthest points by their positions and features together (F-FPS)."""

    def forward(self, points: Tensor, features: Tensor, npoint: int) -> Tensor:
        """Return the int32 indices, `[batch, npoint]`, of points far apart in position and feature.

        It builds a table of all the distances, `[batch, points, points]`.

        Args:
            points: `[batch, points, 3]`.
            features: `[batch, channels, points]`, which count as further coordinates.
            npoint: How many points to choose from each sample.
        """
        rows = with_coordinates(points, features).detach().transpose(1, 2)
        return furthest_point_sample_with_dist(calc_square_dist(rows, rows, norm=False), npoint)


class FSSampler(FFPSSampler):
    """A layer that samples points by both `FFPSSampler` and `DFPSSampler` (fusion sampling)."""

    def forward(self, points: Tensor, features: Tensor, npoint: int) -> Tensor:
        """Return the int32 indices, `[batch, 2 * npoint]`, chosen by features and then by position.

        The two halves are chosen independently, so a point may be in both.

        Args:
            points: `[batch, points, 3]`.
            features: `[batch, channels, points]`.
            npoint: How many points each of the two samplers chooses from each sample.
        """
        by_features = super().forward(points, features, npoint)
        return torch.cat([by_features, furthest_point_sample(points, npoint)], 1)


def get_sampler_cls(sampler_type: str) -> type[nn.Module]:
    """Return the class of the sampler that is called `"D-FPS"`, `"F-FPS"` or `"FS"`.

    Raises:
        KeyError: If `sampler_type` is none of those.
    """
    samplers = {"D-FPS": DFPSSampler, "F-FPS": FFPSSampler, "FS": FSSampler}
    if sampler_type not in samplers:
        raise KeyError(f"sampler_type must be one of {list(samplers)}, not {sampler_type!r}")
    return samplers[sampler_type]


class PointsSampler(nn.Module):
    """A layer that runs a furthest-point sampler on each of several consecutive ranges of points.

    The three sequences have an entry for each range.

    Args:
        num_point: How many points each sampler chooses. `"FS"` chooses twice that number.
        fps_mod_list: Each sampler's name, which is `"D-FPS"`, `"F-FPS"` or `"FS"`.
        fps_sample_range_list: The index before which each range ends, or -1 to end with the last
            point. The first range starts at 0, and each other where the one before it ended.
    """

    def __init__(
        self,
        num_point: Sequence[int],
        fps_mod_list: Sequence[str] = ("D-FPS",),
        fps_sample_range_list: Sequence[int] = (-1,),
    ) -> None:
        super().__init__()
        lengths = len(num_point), len(fps_mod_list), len(fps_sample_range_list)
        if len(set(lengths)) != 1:
            raise BadValueError(
                "num_point, fps_mod_list and fps_sample_range_list must have one length, "
                f"not {lengths}"
            )
        self.num_point, self.fps_sample_range_list = num_point, fps_sample_range_list
        self.samplers = nn.ModuleList(get_sampler_cls(name)() for name in fps_mod_list)
        self.fp16_enabled = False

    def forward(self, points_xyz: Tensor, features: Tensor | None) -> Tensor:
        """Return the indices of the points that the samplers choose, one sampler after another.

        Args:
            points_xyz: `[batch, points, 3]`.
            features: `[batch, channels, points]`. It may be `None` if every sampler is `"D-FPS"`.

        Returns:
            `[batch, chosen]` in int32. The indices count from the sample's first point, and not
            from the range's.

        Raises:
            ValueError: If the ranges' ends do not rise, or lie beyond the points.
        """
        check_shape("points_xyz", points_xyz, "batch", "points", 3)
        total = points_xyz.shape[1]
        indices = []
        start = 0
        for sampler, count, end in zip(
            self.samplers, self.num_point, self.fps_sample_range_list, strict=True
        ):
            if not (end == -1 or start < end <= total):
                raise BadValueError(
                    f"fps_sample_range_list {list(self.fps_sample_range_list)} must rise, "
                    f"within the {total} points"
                )
            part = slice(start, total if end == -1 else end)
            own_features = None if features is None else features[:, :, part]
            indices.append(sampler(points_xyz[:, part], own_features, count) + start)
            start = part.stop
        return torch.cat(indices, 1)
