"""The base classes of the ops. Nothing is fused across them here."""

from torch import nn

from compat.transformer_engine.pytorch._extra_state import ExtraStateModule

__all__ = ["BasicOperation", "FusedOperation", "FusibleOperation"]


class FusibleOperation(nn.Module):
    pass


class BasicOperation(ExtraStateModule, FusibleOperation):
    def reset_parameters(self) -> None:
        pass

    def _materialize(self, parameter: nn.Parameter, input: object) -> None:
        """An op built on the meta device gets its weights at its first real call."""
        if parameter.is_meta and not getattr(input, "is_meta", True):
            self.reset_parameters()


class FusedOperation(FusibleOperation):
    """An op that stands for a run of `basic_ops`, which hold its state."""

    def __init__(self, basic_ops: list[BasicOperation]) -> None:
        super().__init__()
        self.basic_ops = nn.ModuleList(basic_ops)
