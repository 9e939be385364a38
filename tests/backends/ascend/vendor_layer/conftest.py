"""Makes `mx_driving` the vendor's real Python layer, over our plain-torch kernels.

REAL_MX_DRIVING names the folder of the unzipped wheel, and the stand-ins must be on PYTHONPATH.
The simulator counts the real layer's calls, and makes them wrong, as it does the stand-ins'.
Run this folder in a process of its own.
"""

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import pytest

STAND_IN = Path(__file__).parents[3] / "stand_ins" / "mx_driving"
STAND_IN_NAME = "stand_in_mx_driving"

# What the vendor's __init__ exports of these modules. It cannot run: it needs the driver.
EXPORTS = {
    "ops.multi_scale_deformable_attn": [
        "MultiScaleDeformableAttnFunction",
        "multi_scale_deformable_attn",
        "npu_multi_scale_deformable_attn_function",
    ],
    "ops.assign_score_withk": ["assign_score_withk"],
    "ops.boxes_overlap_bev": ["boxes_overlap_bev"],
    "ops.furthest_point_sampling_with_dist": ["furthest_point_sample_with_dist"],
    "ops.geometric_kernel_attention": ["geometric_kernel_attention"],
    "ops.knn": ["knn"],
    "ops.npu_deformable_aggregation": ["deformable_aggregation"],
    "ops.npu_points_in_box_all": ["points_in_boxes_all"],
    "ops.radius": ["radius"],
    "ops.scatter_add": ["scatter_add"],
    "ops.scatter_max": ["scatter_max"],
    "ops.scatter_mean": ["scatter_mean"],
    "ops.sigmoid_focal_loss": ["sigmoid_focal_loss"],
    "ops.voxelization": ["voxelization"],
    "modules.sparse_conv": ["SparseConv3d", "SparseInverseConv3d", "SubMConv3d"],
    "modules.sparse_modules": ["SparseConvTensor", "SparseModule", "SparseSequential"],
}


def _import_stand_in():
    spec = spec_from_file_location(STAND_IN_NAME, STAND_IN / "__init__.py")
    module = sys.modules[STAND_IN_NAME] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _import_real(folder):
    root = folder if (folder / "ops").is_dir() else folder / "mx_driving"
    if not (root / "modules" / "sparse_conv.py").exists():
        raise pytest.UsageError(f"REAL_MX_DRIVING: {root} is not the real mx_driving")
    if "mx_driving" in sys.modules:
        raise pytest.UsageError("mx_driving is already imported: run this folder alone")
    try:
        from torch_npu._calls.kernel import observed
    except ImportError as error:
        raise pytest.UsageError(f"put {STAND_IN.parent} on PYTHONPATH") from error

    spec = ModuleSpec("mx_driving", None, origin=str(root / "__init__.py"), is_package=True)
    spec.submodule_search_locations.append(str(root))
    package = sys.modules["mx_driving"] = module_from_spec(spec)
    package.__file__ = spec.origin
    package._C = sys.modules["mx_driving._C"] = _import_stand_in()._C
    for module, names in EXPORTS.items():
        for name in names:
            setattr(package, name, getattr(import_module(f"mx_driving.{module}"), name))

    sparse = import_module("mx_driving.ops.sparse_functional")
    observed("indice_subm_conv")(sparse.SubMConvFunction)
    observed("indice_conv")(sparse.SparseConvFunction)
    observed("indice_inverse_conv")(sparse.SparseInverseConvFunction)
    observed("multi_scale_deformable_attn")(package.MultiScaleDeformableAttnFunction)


if os.environ.get("REAL_MX_DRIVING"):
    _import_real(Path(os.environ["REAL_MX_DRIVING"]).resolve())
else:
    collect_ignore_glob = ["*"]


@pytest.fixture
def stand_in():
    """The stand-in mx_driving, under another name."""
    return sys.modules[STAND_IN_NAME]
