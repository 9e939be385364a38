"""The API of torch_cluster, on any device: searches among points, grids, matchings and walks."""

# Some names are both a submodule and a function. Importing each here leaves the function.
from compat.torch_cluster import _torch_ops
from compat.torch_cluster.fps import fps
from compat.torch_cluster.graclus import graclus_cluster
from compat.torch_cluster.grid import grid_cluster
from compat.torch_cluster.knn import knn, knn_graph
from compat.torch_cluster.nearest import nearest
from compat.torch_cluster.radius import radius, radius_graph
from compat.torch_cluster.rw import random_walk
from compat.torch_cluster.sampler import neighbor_sampler

__all__ = [
    "fps",
    "graclus_cluster",
    "grid_cluster",
    "knn",
    "knn_graph",
    "nearest",
    "neighbor_sampler",
    "radius",
    "radius_graph",
    "random_walk",
]
__version__ = "1.6.3"

_torch_ops.register({name: globals()[name] for name in __all__})
