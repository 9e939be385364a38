"""Breadth-first clustering in C++."""

from compat.backends._shared.points.clusters import compiled_clusters
from compat.backends.cpu import backend

backend.kernel("breadth_first_clusters")(compiled_clusters)
