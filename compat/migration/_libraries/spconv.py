"""The manifest of spconv, the library of sparse convolutions."""

from compat.migration._libraries import Distribution, Manifest

_NEW_SITES = "SparseConv?d SparseConvTranspose?d SparseConvolution"
_AVERAGES, _MAXIMA = "SparseAvgPool SparseAvgPool?d", "SparseMaxPool SparseMaxPool?d"

MANIFEST = Manifest(
    name="spconv",
    modules=["spconv"],
    offered_whole=True,
    distribution=Distribution("spconv", "2.3.8"),
    ops={
        "box_iou_quadri": "rbbox_* rotate_non_max_suppression_cpu",
        "nms": "nms non_max_suppression*",
        "sparse_avg_pool": _AVERAGES,
        "sparse_conv": f"{_NEW_SITES} SparseInverseConv?d SubMConv?d",
        "sparse_max_pool": _MAXIMA,
        "sparse_output_sites": f"{_NEW_SITES} {_AVERAGES} {_MAXIMA}",
        "voxelize": "PointToVoxel Point2Voxel?PU?d VoxelGenerator* points_to_voxel",
    },
    early_ops=["sparse_conv"],
    companions=["cumm"],
    dependents=["mmdet3d", "pcdet", "pointcept"],
    loaded_with_package=["spconv.pytorch"],
    # Projects pick release 1 or 2 in one file, and the others import it from there.
    passed_on_as={"spconv": ["spconv.pytorch", "spconv"]},
)
