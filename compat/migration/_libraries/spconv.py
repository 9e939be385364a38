"""The manifest of spconv, the library of sparse convolutions."""

from compat.migration._libraries import Distribution, Manifest

_NEW_SITES = "SparseConv?d SparseConvTranspose?d SparseConvolution"

MANIFEST = Manifest(
    name="spconv",
    modules=["spconv"],
    offered_whole=True,
    distribution=Distribution("spconv", "2.3.8"),
    ops={
        "sparse_avg_pool": "SparseAvgPool*",
        "sparse_conv": f"{_NEW_SITES} SparseInverseConv?d SubMConv?d",
        "sparse_max_pool": "SparseMaxPool*",
        "sparse_output_sites": f"{_NEW_SITES} SparseAvgPool* SparseMaxPool*",
        "voxelize": "PointToVoxel Point2VoxelCPU?d",
    },
    early_ops=["sparse_conv"],
    companions=["cumm"],
    dependents=["mmdet3d", "pcdet", "pointcept"],
    loaded_with_package=["spconv.pytorch"],
    # Projects pick release 1 or 2 in one file, and the others import it from there.
    passed_on_as={"spconv": ["spconv.pytorch", "spconv"]},
)
