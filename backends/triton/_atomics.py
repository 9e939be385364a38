"""Gradients that atomics sum, whose order, and so whose rounding, changes from run to run."""

import warnings
from collections.abc import Iterator

import torch
from torch import Tensor


def _reason(name: str) -> str:
    return f"{name}'s gradient is summed by atomics, which is not deterministic"


def needs_atomics(name: str, tensor: Tensor) -> Iterator[str]:
    trains = tensor.requires_grad and torch.is_grad_enabled()
    if trains and torch.are_deterministic_algorithms_enabled():
        yield _reason(name)


def check_atomics(op: str, name: str) -> None:
    """For a backward pass: the switch may have been set since the forward pass."""
    if torch.are_deterministic_algorithms_enabled():
        message = f"{op} on triton: {_reason(name)}"
        if not torch.is_deterministic_algorithms_warn_only_enabled():
            raise RuntimeError(f"{message}; ask for deterministic algorithms before the forward")
        warnings.warn(message, stacklevel=3)
