"""How dispatch handles a kernel's argument that is neither a tensor nor a plain setting."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

# Runs a trusted kernel on the host, given its op's name and its arguments.
RunOnHost = Callable[..., Any]


class Structure:
    """An argument such as a sparse geometry, which tells the checks how to copy and store it.

    The defaults suit a frozen value that holds no tensor. The methods have underscores because
    subclasses are public, and these are no part of their promise.
    """

    # Its key in a call that `shadow` saved, which must never change.
    _STORED_AS: ClassVar[str]
    # Whether kernels leave work in it, so that a second call takes another path than the first.
    _KEEPS_WORK: ClassVar[bool] = False

    def _kind_and_sizes(self) -> tuple[Hashable, tuple[int, ...]]:
        """Return what stays the same among one layer's calls, and the sizes that may grow."""
        return self, ()

    def _description(self) -> str:
        """Describe its kind for a person."""
        return str(self)

    def _copied_to(self, device: torch.device | str) -> "Structure":
        """Return a copy on `device`, without the work that kernels have left in it."""
        return self

    def _copied_for_a_check(self) -> "Structure":
        """Return a copy on which a kernel runs as it would on this, and leaves this untouched."""
        return self

    def _at_places(self, chosen: Mapping[str, Tensor]) -> "Structure":
        """Return the part of it that goes with these places along some axes of the op's form."""
        return self

    def _unsolved(self, run_on_host: RunOnHost) -> "Structure":
        """Return a copy that forgets its `_findings`, and works them out with `run_on_host`."""
        return self

    def _findings(self) -> dict[str, Tensor]:
        """Return the results that a kernel may put into it, which are compared like outputs."""
        return {}

    def _stored(self) -> tuple[Any, ...]:
        """Return its fields as tensors and plain values, which load with `weights_only`."""
        raise NotImplementedError

    @classmethod
    def _restored(cls, fields: tuple[Any, ...], run_on_host: RunOnHost) -> "Structure":
        """Rebuild an unsolved one from what `_stored` returned."""
        raise NotImplementedError
