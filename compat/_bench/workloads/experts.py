"""`GroupedLinear` with 64 experts, against a loop of linear layers with the same weights."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor, nn

import compat
from compat._bench.cases import Contest, Options
from compat._bench.workloads.transformer import make_step
from compat.transformer_engine import pytorch as te

EXPERTS = 64
# Rows, input features and output features.
_SIZES = ((4096, 512, 256), (512, 128, 64))


class LoopOfLinears(nn.ModuleList):
    """A `torch.nn.Linear` for each expert, run one after another."""

    def __init__(self, experts: int, inputs: int, outputs: int, bias: bool = False) -> None:
        super().__init__(nn.Linear(inputs, outputs, bias) for _ in range(experts))

    def forward(self, x: Tensor, splits: Sequence[int]) -> Tensor:
        """Run each layer on its own rows."""
        pairs = zip(self, x.split_with_sizes(splits), strict=True)
        return torch.cat([layer(rows) for layer, rows in pairs])


def uneven_splits(rows: int) -> list[int]:
    """Return how many of `rows` each expert gets from a router that has favourites."""
    generator = torch.Generator().manual_seed(0)
    favour = torch.rand(EXPERTS, generator=generator, device="cpu") + 0.1
    chosen = favour.multinomial(rows, replacement=True, generator=generator)
    return chosen.bincount(minlength=EXPERTS).tolist()


def bench(options: Options) -> Iterator[Contest]:
    """Yield the contests of each size, forward and with backward."""
    for rows, inputs, outputs in _SIZES:
        yield from _contests(rows, inputs, outputs)


def _contests(rows: int, inputs: int, outputs: int) -> Iterator[Contest]:
    device, splits = compat.device(), uneven_splits(rows)
    grouped = te.GroupedLinear(EXPERTS, inputs, outputs, bias=False, device=device)
    loop = LoopOfLinears(EXPERTS, inputs, outputs).to(device)
    for layer, weight in zip(loop, grouped.parameters(), strict=True):
        layer.weight = weight
    x = torch.randn(rows, inputs, generator=torch.Generator().manual_seed(0)).to(device)

    def forward(layer: nn.Module) -> Callable[[], Tensor]:
        return torch.no_grad()(lambda: layer(x, splits))

    def step(layer: nn.Module) -> Callable[[], object]:
        return make_step(lambda rows: layer(rows, splits), [x], list(layer.parameters()))

    title = f"GroupedLinear {inputs} to {outputs}, {EXPERTS} experts, {rows:,} rows, float32"
    for way, make in (("forward", forward), ("forward and backward", step)):
        yield Contest(
            f"{title}, {way}", make(grouped), {"a loop of nn.Linear": make(loop)}, threads=1
        )
