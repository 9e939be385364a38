"""The manifest of Pointcept's pointgroup_ops. PointGroup's own package has another API."""

from compat.migration._libraries import Manifest

MANIFEST = Manifest(
    name="pointgroup_ops",
    modules=["pointgroup_ops"],
    source_signs=["functions/functions.py", "src/bfs_cluster_kernel.cu"],
    ops={
        "ball_lists": "BallQueryBatchP ballquery_batch_p Clustering",
        "breadth_first_clusters": "BFSCluster bfs_cluster Clustering",
    },
    dependents=["pointcept"],
)
