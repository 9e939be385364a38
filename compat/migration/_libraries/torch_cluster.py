"""The manifest of torch_cluster, whose searches and clusterings torch_geometric calls."""

import warnings

from compat.migration._libraries import Distribution, Hook, Manifest


def _offer_the_raw_walk() -> None:
    """Give `torch.ops.torch_cluster` its `random_walk`, which torch_geometric reads there.

    Up to release 2.3 it does so on import. This is a plain attribute, since an op of that name
    would end the process if `upstream` then loaded the original.
    """
    import torch

    from compat._ops.graphs.walks import random_walks

    vars(torch.ops.torch_cluster)["random_walk"] = random_walks


def _hush_torch_geometric() -> None:
    """Keep release 2.8 and later from warning, on import, of a package that nobody installed."""
    warnings.filterwarnings("ignore", "'torch-cluster' is no longer necessary", DeprecationWarning)


MANIFEST = Manifest(
    name="torch_cluster",
    modules=["torch_cluster"],
    offered_whole=True,
    distribution=Distribution("torch-cluster", "1.6.3"),
    ops={
        "greedy_matching": "graclus_cluster",
        "random_walks": "random_walk",
        "stacked_furthest_point_sample": "fps",
        "stacked_knn": "knn knn_graph nearest",
        "stacked_radius": "radius radius_graph",
    },
    torch_ops=["random_walk"],
    after_import=[
        Hook("compat.torch_cluster", _offer_the_raw_walk),
        Hook("torch", _hush_torch_geometric),
    ],
    dependents=["torch_geometric"],
)
