"""The API of Pointcept's pointops, on any device.

A batch's samples lie one after another, as `[points, ...]`. Its `offset`, `[batch]`, gives the row
at which each ends. An index is a row of the whole batch, and -1 stands for a missing neighbour.
"""

from compat.pointops.aggregation import aggregation
from compat.pointops.attention import attention_fusion_step, attention_relation_step
from compat.pointops.grouping import grouping, grouping2
from compat.pointops.interpolation import interpolation, interpolation2
from compat.pointops.query import ball_query, knn_query, random_ball_query
from compat.pointops.sampling import farthest_point_sampling
from compat.pointops.subtraction import subtraction
from compat.pointops.utils import (
    ball_query_and_group,
    batch2offset,
    knn_query_and_group,
    offset2batch,
    query_and_group,
)

__all__ = [
    "aggregation",
    "attention_fusion_step",
    "attention_relation_step",
    "ball_query",
    "ball_query_and_group",
    "batch2offset",
    "farthest_point_sampling",
    "grouping",
    "grouping2",
    "interpolation",
    "interpolation2",
    "knn_query",
    "knn_query_and_group",
    "offset2batch",
    "query_and_group",
    "random_ball_query",
    "subtraction",
]
