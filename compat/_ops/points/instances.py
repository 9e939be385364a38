"""The steps from one scene's labelled points to its instances. Their results lie on the host."""

from collections.abc import Sequence

import torch
from torch import Tensor

from compat._ops._checks.points import check_indices
from compat._ops._checks.tensors import check_shape
from compat._ops.points._stacks import check_stack, host_counts
from compat._ops.points.balls import LONGEST_LIST, ball_lists
from compat._ops.points.clusters import breadth_first_clusters


def cluster_scene(
    vertices: Tensor,
    labels: Tensor,
    class_mapping: Tensor,
    ignored: Sequence[int],
    radius: float,
    least: int,
) -> tuple[Tensor, Tensor]:
    """Return `breadth_first_clusters` of the points whose mapped label is not `ignored`."""
    check_stack("vertices", vertices, 3)
    check_shape("labels", labels, len(vertices))
    labels = labels.cpu()
    is_kept = torch.ones_like(labels, dtype=torch.bool)
    for label in ignored:
        check_indices("labels", labels, len(class_mapping))
        is_kept &= class_mapping.cpu()[labels] != int(label)
    kept = is_kept.nonzero()[:, 0]
    cloud = vertices.index_select(0, kept.to(vertices.device)).float()
    neighbours, spans = ball_lists(cloud, host_counts([len(kept)]), radius, LONGEST_LIST)
    members, starts = breadth_first_clusters(labels[kept], neighbours.cpu(), spans.cpu(), least)
    members[:, 1] = kept[members[:, 1]]
    return members, starts


def masks_of_clusters(
    members: Tensor, starts: Tensor, labels: Tensor, too_few: int
) -> tuple[Tensor, Tensor]:
    """Return the int32 masks, `[clusters, points]`, of clusters with over `too_few` points.

    Their labels come second, on the device of `labels`.
    """
    is_large = starts.diff() > too_few
    clusters, points = members[is_large[members[:, 0]]].long().unbind(1)
    masks = members.new_zeros(int(is_large.sum()), len(labels))
    masks[(is_large.cumsum(0) - 1)[clusters], points] = 1
    seeds = members[starts[:-1][is_large], 1]
    return masks, labels.index_select(0, seeds.to(labels.device))
