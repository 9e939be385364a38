"""Guards the gradients that atomics sum, whose rounding changes from run to run."""

import warnings
from collections.abc import Iterator

import torch
from torch import Tensor


def _reason(name: str) -> str:
    return f"{name}'s gradient is summed by atomics, which is not deterministic"


def cannot_repeat(name: str, tensor: Tensor) -> Iterator[str]:
    """Yield a reason to decline if `tensor` needs a gradient that must be deterministic."""
    trains = tensor.requires_grad and torch.is_grad_enabled()
    if trains and torch.are_deterministic_algorithms_enabled():
        yield _reason(name)


def check_atomics(op: str, name: str) -> None:
    """Raise or warn in backward if deterministic algorithms were asked for since the forward."""
    if torch.are_deterministic_algorithms_enabled():
        message = f"{op} on triton: {_reason(name)}"
        if not torch.is_deterministic_algorithms_warn_only_enabled():
            raise RuntimeError(f"{message}; ask for deterministic algorithms before the forward")
        warnings.warn(message, stacklevel=3)
