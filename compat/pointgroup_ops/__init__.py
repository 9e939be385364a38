"""The API of Pointcept's pointgroup_ops, which clusters points into instances, on any device."""

from compat.pointgroup_ops.functions import Clustering, ballquery_batch_p, bfs_cluster

__all__ = ["Clustering", "ballquery_batch_p", "bfs_cluster"]
