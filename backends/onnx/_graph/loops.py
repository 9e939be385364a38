"""Repeats a part of a graph, a number of times that may depend on the data."""

from collections.abc import Callable, Sequence

import torch

from compat.backends.onnx._graph.values import (
    Body,
    Node,
    Size,
    Value,
    constant,
    of_one_dtype,
    renamed,
)


def loop(
    most: Size,
    state: Sequence[Value],
    advance: Callable[..., Sequence[Value]],
    goes_on: Callable[..., Value] | None = None,
) -> list[Value]:
    """Return the state after at most `most` rounds of `state = advance(round, *state)`.

    With `goes_on`, a round starts only while `goes_on(*state)` gives a true scalar. Work that does
    not depend on the round or the state is done once, before the loop.
    """
    dtypes = [value.dtype for value in state]
    inputs = [
        Node("Carried", dtypes=[each]).outputs[0] for each in (torch.int64, torch.bool, *dtypes)
    ]
    count, is_running, *before = inputs
    after = advance(count, *before)
    if [value.dtype for value in after] != dtypes:
        raise TypeError("a loop's state must keep its dtypes")
    starts, continues = (
        (goes_on(*state), goes_on(*after)) if goes_on else (constant(True), is_running)
    )
    body = Body(inputs, [renamed(value) for value in (continues, *after)])
    return Node("Loop", [*of_one_dtype(most), starts, *state], {}, dtypes, body=body).outputs
