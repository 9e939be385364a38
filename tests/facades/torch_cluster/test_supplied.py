"""What torch_geometric's releases look for in a supplied torch_cluster, as they are imported."""

import subprocess
import sys

PROGRAM = """
import compat

compat.install(["torch_cluster"])

import warnings
from importlib import metadata

import torch
import torch_cluster
from torch_cluster.knn import knn_graph

assert knn_graph is torch_cluster.knn_graph is compat.torch_cluster.knn_graph
assert metadata.version("torch_cluster") == torch_cluster.__version__ == "1.6.3"
assert "batch_size" in torch_cluster.knn.__doc__
rowptr, col = torch.tensor([0, 1, 2]), torch.tensor([1, 0])
nodes, edges = torch.ops.torch_cluster.random_walk(rowptr, col, col, 2, 1.0, 1.0)
assert (nodes.tolist(), edges.tolist()) == ([[1, 0, 1], [0, 1, 0]], [[1, 0], [0, 1]])
warnings.warn("'torch-cluster' is no longer necessary and is being ignored.", DeprecationWarning)
"""


def test_its_paths_docstring_and_raw_walk_are_there_and_nothing_warns():
    subprocess.run([sys.executable, "-W", "error:'torch-cluster'", "-c", PROGRAM], check=True)
