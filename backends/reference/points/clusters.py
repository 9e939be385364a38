"""Breadth-first clustering. Each step depends on the last, so it reads its lists on the host."""

from itertools import accumulate

import torch
from torch import Tensor

from compat.backends.reference import backend


@backend.kernel("breadth_first_clusters")
def breadth_first_clusters(
    labels: Tensor, neighbours: Tensor, spans: Tensor, least: int
) -> tuple[Tensor, Tensor]:
    """Grow a cluster from each point that has none yet, through neighbours with the same label.

    Args:
        labels: int32 or int64 `[points]`.
        neighbours: int32 `[entries]`, each of which names a point.
        spans: The start and length of each point's run of `neighbours`, as int32 `[points, 2]`.
        least: The fewest points of a cluster that is kept.

    Returns:
        Each member's cluster and point, `[members, 2]`, in the order in which they were reached,
        and where each cluster's members start, `[clusters + 1]`. Both are int32.
    """
    label_of, listed, runs = labels.tolist(), neighbours.cpu(), spans.tolist()
    is_taken, clusters = [False] * len(runs), []
    for seed, label in enumerate(label_of):
        if is_taken[seed]:
            continue
        is_taken[seed], cluster = True, [seed]
        for point in cluster:  # It grows on the way, and so is the queue.
            start, length = runs[point]
            for other in listed[start : start + length].tolist():
                if label_of[other] == label and not is_taken[other]:
                    is_taken[other] = True
                    cluster.append(other)
        if len(cluster) >= least:
            clusters.append(cluster)
    members = [(number, point) for number, cluster in enumerate(clusters) for point in cluster]
    starts = [0, *accumulate(map(len, clusters))]
    return (
        torch.tensor(members, dtype=torch.int32, device=labels.device).view(-1, 2),
        torch.tensor(starts, dtype=torch.int32, device=labels.device),
    )
