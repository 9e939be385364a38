"""Keeps the first layers' activations in the host's memory between forward and backward."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any

from torch import Tensor

from compat._ops.transformer.offload import activations_on_the_host
from compat.transformer_engine._missing import refuse

__all__ = ["get_cpu_offload_context"]


def get_cpu_offload_context(
    enabled: bool = False,
    num_layers: int | None = 1,
    model_layers: int = 1,
    offload_activations: bool = True,
    offload_weights: bool = False,
    double_buffering: bool = False,
    manual_synchronization: bool = False,
    retain_pinned_cpu_buffers: bool = False,
    offload_stream: Any = None,
) -> tuple[AbstractContextManager[Any], Callable[[Tensor], Tensor]]:
    """Return a context to put around each layer in turn, and a function for each one's output.

    The copies are made at once, and do not overlap with other work. So the function only returns
    its argument.

    Args:
        enabled: Whether to offload anything.
        num_layers: How many layers, from the first, have their activations offloaded.
        model_layers: How many layers enter the context in one forward pass.
        offload_activations: Whether to offload the tensors that autograd saves.
        offload_weights: Accepted and ignored, as in the original.
        double_buffering: Accepted and ignored, as in the original.
        manual_synchronization: It must be false.
        retain_pinned_cpu_buffers: Accepted and ignored.
        offload_stream: Accepted and ignored.
    """
    if manual_synchronization:
        refuse("manual_synchronization in get_cpu_offload_context")
    if enabled and not (offload_activations or offload_weights):
        raise ValueError("offloading is enabled, but offload_activations is false")
    if not (enabled and offload_activations):
        return nullcontext(), _unchanged
    if num_layers is None or not 0 <= num_layers < model_layers:
        raise ValueError(
            f"num_layers must be from 0 to {model_layers - 1}, one less than model_layers, "
            f"not {num_layers}"
        )
    return _EachLayer(num_layers, model_layers), _unchanged


def _unchanged(tensor: Tensor) -> Tensor:
    return tensor


class _EachLayer(ExitStack):
    """A context that counts the layers which enter it, and offloads for the first of each pass."""

    def __init__(self, offloaded: int, layers: int) -> None:
        super().__init__()
        self._offloaded, self._layers, self._entries = offloaded, layers, 0
        self.inside_context = False  # Megatron's own layers read it.

    def __enter__(self) -> "_EachLayer":
        if self._entries % self._layers < self._offloaded:
            self.enter_context(activations_on_the_host())
        self._entries += 1
        self.inside_context = True
        self.callback(setattr, self, "inside_context", False)
        return self
