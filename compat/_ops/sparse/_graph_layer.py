"""A sparse convolution or pool in a compiled or exported program.

It is one op, which names no backend. As the program runs, the op builds the layer's geometry and
goes through dispatch, as eager code does.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor

from compat._base import tickets
from compat._base.compiling import outside_the_graph
from compat._base.custom_ops import Gradients, fresh, library_op
from compat._base.flop_counters import counting_inside_an_op
from compat._base.found_rows import found_rows
from compat._base.tape import taped
from compat._ops.sparse._graph_sites import LiveSites, live_sites, with_a_ticket
from compat._ops.sparse.geometry import expose_bad_sites, geometry_over
from compat._ops.sparse.sites import check_features
from compat.backends._shared.sparse.hints import Hints
from compat.backends._shared.sparse.sites import Sites
from compat.backends.geometry import Geometry, Kind, Window
from compat.dispatch import registered_ops

_LEARNT = "features", "weight", "bias"


def traced_layer(
    action: str,
    geometry: Geometry,
    features: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """Put a layer into the program, and give `geometry` the sites that it will find.

    `action` is "conv", "inverse", "max_pool" or "avg_pool".
    """
    hints, window = geometry._hints, geometry.window
    words = [action, geometry.kind]
    words += [f"algorithm={hints.algorithm}"] if hints.algorithm else []
    words += ["tf32"] if hints.tf32 else []
    words += [] if hints.direct_table else ["no_direct_table"]
    if weight is not None and _will_train():
        learnt = zip(_LEARNT, (features, weight, bias), strict=True)
        words += [name for name, x in learnt if x is not None and x.requires_grad]
    sizes = [*window.size, *window.stride, *window.padding, *window.dilation, *geometry.out_shape]
    sites = with_a_ticket(geometry._in_sites)
    output, indices, ticket, _ = _layer(features, weight, bias, *sites, " ".join(words), sizes)
    if _finds_sites(words):
        geometry._found = indices
        geometry._outputs = Sites(indices, geometry.out_shape, geometry.batch_size, True, ticket)
    return output


def _will_train() -> bool:
    # Most exported programs only infer, whatever the mode in which they were traced.
    return torch.is_grad_enabled() and torch.compiler.is_dynamo_compiling() and not _is_exporting()


@outside_the_graph  # An older dynamo answers yes under `torch.compile` too.
def _is_exporting() -> bool:
    return hasattr(torch.compiler, "is_exporting") and torch.compiler.is_exporting()


def _finds_sites(words: Sequence[str]) -> bool:
    return words[0] != "inverse" and words[1] != "submanifold"


def _geometry(live: LiveSites, words: Sequence[str], sizes: Sequence[int]) -> Geometry:
    """Return the layer's geometry, which is built once for these sites."""
    key = words[1], *sizes
    if key not in live.geometries:
        axes = len(live.sites.shape)
        *window, out_shape = (tuple(sizes[at : at + axes]) for at in range(0, len(sizes), axes))
        kind = cast("Kind", words[1])
        geometry = geometry_over(live.sites, live.outside, kind, Window(*window), out_shape)
        algorithm = dict(word.split("=") for word in words if "=" in word).get("algorithm")
        geometry._hints = Hints(algorithm, "no_direct_table" not in words, "tf32" in words)
        live.geometries[key] = geometry
    return live.geometries[key]


def _dispatch(
    action: str, geometry: Geometry, features: Tensor, weight: Tensor | None, bias: Tensor | None
) -> Tensor:
    inverse = action == "inverse"
    check_features(features, geometry.out_indices if inverse else geometry.in_indices)
    if weight is None:
        output = registered_ops()[f"sparse_{action}"].dispatch(features, geometry)
    else:
        # Under an autocast that the export did not see, torch's own layers narrow the features.
        weight, bias = weight.to(features.dtype), None if bias is None else bias.to(features.dtype)
        output = registered_ops()["sparse_conv"].dispatch(features, weight, bias, geometry, inverse)
    return expose_bad_sites(output, geometry)


def _fake_layer(
    features: Tensor, weight: Tensor | None, sites: Tensor, ticket: Tensor, layer: str
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    words = layer.split()
    if _finds_sites(words):
        rows = new_rows = found_rows(sites.shape[0])
    else:
        rows, new_rows = (sites if words[0] == "inverse" else features).shape[0], 0
    output = features.new_empty(rows, features.shape[1] if weight is None else weight.shape[0])
    new_sites = sites.new_empty(new_rows, sites.shape[1])
    return output, new_sites, ticket.new_empty(ticket.shape), tickets.blank()


def _save(
    ctx: Any,
    result: tuple[Tensor, ...],
    features: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    sites: Tensor,
    ticket: Tensor,
    layer: str,
    sizes: Sequence[int],
) -> None:
    ctx.save_for_backward(result[3], features, weight, bias, sites, ticket)
    ctx.settings = layer, sizes


def _backward(
    ctx: Any,
    grad: Tensor,
    of_sites: Tensor,
    of_ticket: Tensor,
    of_tape: Tensor,
    needs_features: bool,
    needs_weight: bool,
    needs_bias: bool,
) -> Gradients:
    needs = [needs_features, needs_weight, needs_bias]
    arguments: tuple[Any, ...] = grad, needs, *ctx.saved_tensors, *ctx.settings
    return dict(zip(_LEARNT, _layer_backward(*arguments), strict=True))


@library_op("sparse_layer", fake=_fake_layer, save=_save, backward=_backward)
def _layer(
    features: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    sites: Tensor,
    ticket: Tensor,
    layer: str,
    sizes: Sequence[int],
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the output, the new sites and their ticket if there are any, and a tape's ticket.

    Args:
        features: `[rows, in]`.
        weight: `[out, *kernel, in]`, or `None` for a pool.
        bias: `[out]` or `None`.
        sites: The geometry's input sites.
        ticket: Their ticket.
        layer: The action and the geometry's kind, and then any options, as words. A later option
            is one more word, so stored programs keep their schema. The name of an argument has
            the call recorded for its gradient, which saves backward from running it again.
        sizes: The window's size, stride, padding and dilation, and the output's shape, end to end.
    """
    words = layer.split()
    geometry = _geometry(live_sites(sites, ticket), words, sizes)
    run, inputs = partial(_dispatch, words[0], geometry), (features, weight, bias)
    needs = [name in words for name in _LEARNT]
    with counting_inside_an_op():
        tape = taped(run, inputs, needs) if any(needs) else None
        output = run(*inputs) if tape is None else tape.output.detach()
    if _finds_sites(words):
        new = LiveSites(geometry._out_sites).handed_out()
    else:
        new = sites.new_empty(0, sites.shape[1]), torch.zeros_like(ticket)
    return fresh(output), *new, tickets.issue(tape)


def _unfilled_gradients(
    needs: Sequence[bool], features: Tensor, weight: Tensor | None, bias: Tensor | None
) -> tuple[Tensor, ...]:
    pairs = zip((features, weight, bias), needs, strict=True)
    return tuple(
        features.new_empty(x.shape if needed and x is not None else 0) for x, needed in pairs
    )


@library_op("sparse_layer_backward", fake=_unfilled_gradients)
def _layer_backward(
    grad: Tensor,
    needs: Sequence[bool],
    tape_ticket: Tensor,
    features: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    sites: Tensor,
    ticket: Tensor,
    layer: str,
    sizes: Sequence[int],
) -> tuple[Tensor, Tensor, Tensor]:
    tape, inputs = tickets.redeem(tape_ticket)[0], (features, weight, bias)
    with counting_inside_an_op():
        if tape is None or not tape.fits(inputs, needs):
            words = layer.split()
            geometry = _geometry(live_sites(sites, ticket), words, sizes)
            tape = taped(partial(_dispatch, words[0], geometry), inputs, needs)
        found = iter(tape.gradients(grad, needs))
    first, second, third = (next(found) if needed else grad.new_empty(0) for needed in needs)
    return first, second, third
