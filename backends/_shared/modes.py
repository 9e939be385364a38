"""The modes of torch in which a kernel with its own gradients, or host work, must decline."""

from collections.abc import Iterator

import torch

from compat._base.torch_private import is_jit_tracing, is_transformed


def under_transforms(*_: object) -> Iterator[str]:
    """Yield the reasons to decline under `torch.func`, forward-mode AD or `torch.jit.trace`."""
    if is_transformed():
        yield "it does not work under torch.func or forward-mode AD"
    # Torch 2.6's dynamo cannot follow the second question.
    if not torch.compiler.is_compiling() and is_jit_tracing():
        yield "it does not work under torch.jit.trace"


def under_transforms_or_compile(*_: object) -> Iterator[str]:
    """Yield the reasons of `under_transforms`, or one to decline under `torch.compile`.

    It is for a kernel whose loops would fix the graph's sizes.
    """
    if torch.compiler.is_compiling():
        yield "it does not work under torch.compile or torch.export"
    else:
        yield from under_transforms()
