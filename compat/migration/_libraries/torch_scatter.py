"""The manifest of torch_scatter, the library of reductions over groups."""

from compat.migration._libraries import Distribution, Manifest

_SCATTERS = "scatter_add scatter_log* scatter_max scatter_mean scatter_min scatter_s*"

MANIFEST = Manifest(
    name="torch_scatter",
    modules=["torch_scatter"],
    offered_whole=True,
    torch_ops=["*"],
    distribution=Distribution("torch_scatter", "2.1.2"),
    ops={
        "scatter_product": "scatter scatter_mul",
        "scatter_reduce": f"scatter {_SCATTERS} segment_coo segment_*_coo",
        "segment_reduce": "segment_csr segment_*_csr",
    },
    dependents=["pcdet", "pointcept", "torch_geometric", "torch_sparse"],
)
