"""Furthest-point sampling by distance, by features or by both, over ranges of the points."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from compat._ops._checks.tensors import check_shape
from compat._ops.points.furthest import furthest_point_sample, furthest_point_sample_with_dist
from compat._ops.points.groups import feature_distances, with_coordinates

__all__ = [
    "DFPSSampler",
    "FFPSSampler",
    "FSSampler",
    "PointsSampler",
    "calc_square_dist",
    "get_sampler_cls",
]


def calc_square_dist(point_feat_a: Tensor, point_feat_b: Tensor, norm: bool = True) -> Tensor:
    """As in mmcv, `norm` gives the plain distance over the channels, and not its square."""
    return feature_distances(point_feat_a, point_feat_b, norm)


class DFPSSampler(nn.Module):
    def forward(self, points: Tensor, features: Tensor | None, npoint: int) -> Tensor:
        return furthest_point_sample(points, npoint)


class FFPSSampler(nn.Module):
    def forward(self, points: Tensor, features: Tensor, npoint: int) -> Tensor:
        rows = with_coordinates(points, features).detach().transpose(1, 2)
        return furthest_point_sample_with_dist(calc_square_dist(rows, rows, norm=False), npoint)


class FSSampler(FFPSSampler):
    """`npoint` by features, then `npoint` by distance."""

    def forward(self, points: Tensor, features: Tensor, npoint: int) -> Tensor:
        by_features = super().forward(points, features, npoint)
        return torch.cat([by_features, furthest_point_sample(points, npoint)], 1)


def get_sampler_cls(sampler_type: str) -> type[nn.Module]:
    samplers = {"D-FPS": DFPSSampler, "F-FPS": FFPSSampler, "FS": FSSampler}
    if sampler_type not in samplers:
        raise KeyError(f"sampler_type must be one of {list(samplers)}, not {sampler_type!r}")
    return samplers[sampler_type]


class PointsSampler(nn.Module):
    """Each sampler's range starts where the one before ended, and -1 ends it at the last point."""

    def __init__(
        self,
        num_point: Sequence[int],
        fps_mod_list: Sequence[str] = ("D-FPS",),
        fps_sample_range_list: Sequence[int] = (-1,),
    ) -> None:
        super().__init__()
        lengths = len(num_point), len(fps_mod_list), len(fps_sample_range_list)
        if len(set(lengths)) != 1:
            raise ValueError(
                "num_point, fps_mod_list and fps_sample_range_list must have one length, "
                f"not {lengths}"
            )
        self.num_point, self.fps_sample_range_list = num_point, fps_sample_range_list
        self.samplers = nn.ModuleList(get_sampler_cls(name)() for name in fps_mod_list)
        self.fp16_enabled = False

    def forward(self, points_xyz: Tensor, features: Tensor | None) -> Tensor:
        check_shape("points_xyz", points_xyz, "batch", "points", 3)
        total = points_xyz.shape[1]
        indices = []
        start = 0
        for sampler, count, end in zip(
            self.samplers, self.num_point, self.fps_sample_range_list, strict=True
        ):
            if not (end == -1 or start < end <= total):
                raise ValueError(
                    f"fps_sample_range_list {list(self.fps_sample_range_list)} must rise, "
                    f"within the {total} points"
                )
            part = slice(start, total if end == -1 else end)
            own_features = None if features is None else features[:, :, part]
            indices.append(sampler(points_xyz[:, part], own_features, count) + start)
            start = part.stop
        return torch.cat(indices, 1)
