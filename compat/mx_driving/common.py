"""The older import path of mx_driving's scatters and searches."""

from compat.mx_driving.ops.assign_score_withk import assign_score_withk
from compat.mx_driving.ops.hypot import hypot
from compat.mx_driving.ops.knn import knn
from compat.mx_driving.ops.scatter_max import scatter_max
from compat.mx_driving.ops.scatter_mean import scatter_mean
from compat.mx_driving.ops.three_interpolate import three_interpolate
from compat.mx_driving.ops.three_nn import three_nn

__all__ = [
    "assign_score_withk",
    "hypot",
    "knn",
    "scatter_max",
    "scatter_mean",
    "three_interpolate",
    "three_nn",
]
