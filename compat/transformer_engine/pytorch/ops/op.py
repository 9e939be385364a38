"""The base classes of the operations. Nothing is fused across them here."""

from torch import nn

from compat.transformer_engine.pytorch._extra_state import ExtraStateModule

__all__ = ["BasicOperation", "FusedOperation", "FusibleOperation"]


class FusibleOperation(nn.Module):
    """The base of every operation, which adds nothing to `torch.nn.Module`."""


class BasicOperation(ExtraStateModule, FusibleOperation):
    """The base of the operations that do one step and hold their own parameters.

    A subclass defines `forward`. The original's `op_forward` and `op_backward` are never called.
    """

    def reset_parameters(self) -> None:
        """Give the operation's parameters, if it has any, their first values."""

    def _materialize(self, parameter: nn.Parameter, input: object) -> None:
        """Give an operation that was built on the meta device its weights, for a real input."""
        if parameter.is_meta and not getattr(input, "is_meta", True):
            self.reset_parameters()


class FusedOperation(FusibleOperation):
    """The base of the operations that stand for a run of basic ones, which hold their state.

    Args:
        basic_ops: Those operations in order. They are kept in a `ModuleList` of this name.
    """

    def __init__(self, basic_ops: list[BasicOperation]) -> None:
        super().__init__()
        self.basic_ops = nn.ModuleList(basic_ops)
