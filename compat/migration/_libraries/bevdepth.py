"""The manifest of BEVDepth's compiled extensions."""

from compat.migration._libraries import Extension, Manifest

_TRAIN = "compat._extensions.bevdepth.voxel_pooling_train_ext"
_INFERENCE = "compat._extensions.bevdepth.voxel_pooling_inference_ext"

MANIFEST = Manifest(
    name="bevdepth",
    extensions=[
        Extension("voxel_pooling_ext", _TRAIN, "voxel_pooling"),
        Extension("voxel_pooling_train_ext", _TRAIN, "voxel_pooling_train"),
        Extension("voxel_pooling_inference_ext", _INFERENCE, "voxel_pooling_inference"),
    ],
    ops={
        "frustum_pool": "voxel_pooling_inference_forward_wrapper",
        "voxel_pool": "voxel_pooling_forward_wrapper voxel_pooling_train_forward_wrapper",
    },
)
