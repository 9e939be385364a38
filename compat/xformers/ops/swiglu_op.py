"""An MLP with a SwiGLU gate, which runs on torch's own matrix products."""

from torch import Tensor, nn
from torch.nn.functional import linear, silu

__all__ = ["SwiGLU", "swiglu"]


def swiglu(
    x: Tensor,
    w1: Tensor,
    b1: Tensor | None,
    w2: Tensor,
    b2: Tensor | None,
    w3: Tensor,
    b3: Tensor | None,
    *,
    op: object = None,
) -> Tensor:
    """Return the third linear layer of `silu(first(x)) * second(x)`. `op` has no effect."""
    return linear(silu(linear(x, w1, b1)) * linear(x, w2, b2), w3, b3)


class SwiGLU(nn.Module):
    """Runs `swiglu` with the layers `w12` and `w3`, or unpacked with `w1`, `w2` and `w3`."""

    def __init__(
        self,
        in_features: int,
        hidden_features: int | None,
        out_features: int | None = None,
        bias: bool = True,
        *,
        _pack_weights: bool = True,
    ) -> None:
        super().__init__()
        hidden = hidden_features or in_features
        self.in_features, self.hidden_features = in_features, hidden
        self.out_features = out_features or in_features
        self.w12 = nn.Linear(in_features, 2 * hidden, bias) if _pack_weights else None
        if not _pack_weights:
            self.w1 = nn.Linear(in_features, hidden, bias)
            self.w2 = nn.Linear(in_features, hidden, bias)
        self.w3 = nn.Linear(hidden, self.out_features, bias)

    def forward(self, x: Tensor) -> Tensor:
        """Return the MLP of `x[..., in_features]`."""
        gate, value = (self.w1(x), self.w2(x)) if self.w12 is None else self.w12(x).chunk(2, -1)
        y: Tensor = self.w3(silu(gate) * value)
        return y
