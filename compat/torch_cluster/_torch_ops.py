"""Offers the functions as ops, since TorchScript cannot compile our dispatch.

A scripted function calls itself as the op `npu_compat::cluster_<name>`.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch

# Torch infers no schema that has a union.
_SCHEMAS = {
    "fps": "(Tensor src, Tensor? batch, Union(Tensor, float, NoneType) ratio, bool random_start, "
    "int? batch_size, Union(Tensor, int[], NoneType) ptr) -> Tensor",
    "random_walk": "(Tensor row, Tensor col, Tensor start, int walk_length, float p, float q, "
    "bool coalesced, int? num_nodes, bool return_edge_indices) -> Union(Tensor, (Tensor, Tensor))",
}

_library = torch.library.Library("npu_compat", "FRAGMENT")


def register(functions: Mapping[str, Callable[..., Any]]) -> None:
    """Make an op of each function."""
    for name, function in functions.items():
        schema = _SCHEMAS.get(name) or torch.library.infer_schema(function, mutates_args=())
        # Some draw random numbers, so TorchScript must not merge two calls.
        _library.define(f"cluster_{name}{schema}", alias_analysis="CONSERVATIVE")
        _library.impl(f"cluster_{name}", function, "CompositeImplicitAutograd")
