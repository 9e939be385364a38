"""Keeps a convolution's graph for the call that will ask for its gradients.

A project's own `Function` calls one entry forward and another backward, with the same tensors.
Without the graph, the second would have to convolve again.
"""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, get_gradient_edge, saved_tensors_hooks
from torch.utils.weak import WeakTensorKeyDictionary

from compat._base.torch_private import write_count
from compat._ops._checks.tensors import check_floats
from compat._ops.sparse.tap_tables import gradients

Convolve = Callable[[Tensor, Tensor], Tensor]


class _Graph(NamedTuple):
    call: Hashable
    filters: Tensor
    leaves: list[Tensor]
    output: GradientEdge
    shape: torch.Size


# By the features, so that a graph lasts no longer than the project's own hold on them.
_graphs = WeakTensorKeyDictionary()


def run_and_keep(
    convolve: Convolve, setting: Hashable, features: Tensor, filters: Tensor
) -> Tensor:
    """Return `convolve(features, filters)` without a gradient. `setting` is all else it reads."""
    needs_gradients = features.requires_grad or filters.requires_grad
    if (
        not needs_gradients
        or torch.is_inference_mode_enabled()
        or _are_inference(features, filters)
    ):
        return convolve(features.detach(), filters.detach())
    leaves = [each.detach().requires_grad_() for each in (features, filters)]
    # A checkpoint's hooks would have the graph hold the features, its own key, for ever.
    with torch.enable_grad(), saved_tensors_hooks(Tensor.detach, Tensor.detach):
        output = convolve(*leaves)
        # In an older torch, an edge to a Python function's node does not keep the graph alive.
        edge = get_gradient_edge(output.view_as(output))
    call = _call(setting, features, filters)
    _graphs[features] = _Graph(call, filters, leaves, edge, output.shape)
    return output.detach()


def kept_gradients(
    convolve: Convolve, setting: Hashable, features: Tensor, filters: Tensor, grad: Tensor
) -> list[Tensor]:
    """Return the gradients of the features and the filters, from the same call's graph if any."""
    graph: _Graph | None = _graphs.pop(features, None)
    if not (graph and graph.filters is filters and graph.call == _call(setting, features, filters)):
        return list(gradients(convolve, grad, features, filters))
    check_floats("out_bp", grad, *graph.shape)
    return list(torch.autograd.grad([graph.output], graph.leaves, [grad]))


def _are_inference(*tensors: Tensor) -> bool:
    return any(each.is_inference() for each in tensors)


def _call(setting: Hashable, features: Tensor, filters: Tensor) -> Hashable:
    return setting, write_count(features), write_count(filters)
