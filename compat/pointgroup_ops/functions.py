"""PointGroup's two steps, and a class that takes a scene through both."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from compat._ops._checks.tensors import check_floats
from compat._ops.points.clusters import breadth_first_clusters
from compat._ops.points.instances import cluster_scene, masks_of_clusters
from compat._ops.points.offsets import balls_in_samples

__all__ = ["BFSCluster", "BallQueryBatchP", "Clustering", "ballquery_batch_p", "bfs_cluster"]


def ballquery_batch_p(
    coords: Tensor, batch_idxs: Tensor, batch_offsets: Tensor, radius: float, meanActive: int
) -> tuple[Tensor, Tensor]:
    """List for each point the first 1,000 points of its sample that are nearer than `radius`.

    Args:
        coords: The points of all samples, one sample after another, `[points, 3]`.
        batch_idxs: Each point's sample, `[points]`.
        batch_offsets: 0, and then the row at which each sample ends, `[batch + 1]`.
        radius: The balls' radius. A point lies in its own ball.
        meanActive: The original's first guess at a list's length. It changes no result.

    Returns:
        The lists, one after another, as `[entries]`, and each one's start and length, as
        `[points, 2]`. Both are int32.
    """
    return balls_in_samples(coords, batch_idxs, batch_offsets, radius)


def bfs_cluster(
    semantic_label: Tensor, ball_query_idxs: Tensor, start_len: Tensor, threshold: int
) -> tuple[Tensor, Tensor]:
    """Grow a cluster from each point that has none yet, through neighbours with the same label.

    Args:
        semantic_label: Each point's label, `[points]`.
        ball_query_idxs: The first result of `ballquery_batch_p`.
        start_len: Its second result.
        threshold: The fewest points of a cluster that is kept.

    Returns:
        Each member's cluster and point, `[members, 2]`, in breadth-first order, and where each
        cluster's members start, `[clusters + 1]`. Both are int32.
    """
    return breadth_first_clusters(semantic_label, ball_query_idxs, start_len, threshold)


class BallQueryBatchP:
    """The autograd-style class whose `apply` is `ballquery_batch_p`."""

    apply = staticmethod(ballquery_batch_p)


class BFSCluster:
    """The autograd-style class whose `apply` is `bfs_cluster`."""

    apply = staticmethod(bfs_cluster)


class Clustering:
    """Turns one scene's points and class scores into instances.

    Args:
        ignored_labels: The mapped labels whose points belong to no instance.
        class_mapping: Each class's label, `[classes]`.
        thresh: The distance below which two points are neighbours.
        closed_points: The `meanActive` of `ballquery_batch_p`, which changes no result.
        min_points: The fewest points of a cluster.
        propose_points: An instance needs more points than this.
        score_func: Reduces the scores of an instance's points to its confidence.
    """

    def __init__(
        self,
        ignored_labels: Sequence[int],
        class_mapping: Tensor,
        thresh: float = 0.03,
        closed_points: int = 300,
        min_points: int = 50,
        propose_points: int = 100,
        score_func: Callable[[Tensor], Tensor] = torch.max,
    ) -> None:
        self.ignored_labels, self.class_mapping = ignored_labels, class_mapping
        self.thresh, self.closed_points = thresh, closed_points
        self.min_points, self.propose_points = min_points, propose_points
        self.score_func = score_func

    def cluster(self, vertices: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Return the instances' int32 masks, `[instances, points]`, on the host, and their classes.

        `vertices` is `[points, 3]`, and `scores` is `[points, classes]`.
        """
        check_floats("scores", scores, len(vertices), "classes")
        labels = scores.argmax(1)
        return masks_of_clusters(*self.cluster_(vertices, labels), labels, self.propose_points)

    def cluster_(self, vertices: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the results of `bfs_cluster`, on the host, for points of the classes `labels`."""
        classes = self.class_mapping, self.ignored_labels
        return cluster_scene(vertices, labels, *classes, self.thresh, self.min_points)

    def get_instances(self, vertices: Tensor, scores: Tensor) -> dict[int, dict[str, Any]]:
        """Return each instance's `conf`, `label_id` and `pred_mask`, by its number."""
        masks, classes = self.cluster(vertices, scores)
        mapping = self.class_mapping.cpu()
        return {
            number: {
                "conf": self.score_func(scores[mask.bool(), kind]).detach().cpu().numpy(),
                "label_id": mapping[kind],
                "pred_mask": mask.numpy(),
            }
            for number, (mask, kind) in enumerate(zip(masks, classes.tolist(), strict=True))
        }
