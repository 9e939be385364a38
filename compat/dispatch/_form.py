"""What an op's definition tells the checks: its axes, and where right answers may differ."""

import re
from collections.abc import Callable, Hashable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

Axes = tuple[str, ...]

ANY_AXES = ("...",)
_TENSOR = re.compile(r"(\w*)\[([^\]]*)\]")


@dataclass(frozen=True)
class Form:
    """Names the axes of a kernel's tensors, as in `"x[rows Channels] -> [rows Channels]"`.

    An axis with a small first letter varies from call to call, as do all of `[...]`. Every other
    axis belongs to the layer, and so do those of a tensor that is left out or has another rank.
    """

    signature: str
    _: KW_ONLY
    # Axes whose places are independent, so that the host may repeat only some. The first go first.
    cut: str = ""
    # The axes whose product is the number of multiply-adds, or of pairs compared.
    products: str = ""
    pairs: str = ""
    # Integer arguments that are sizes, and so vary from call to call.
    counts: str = ""
    # Arguments that hold coordinates, and the size of the numbers that a kernel adds them to.
    positions: str = ""
    origin: float = 1
    # Whether it picks a largest or a nearest, so that ties leave its indices and gradients open.
    picks: bool = False
    # The argument that is the chance of something random. The checks can compare only at 0.
    chance: str = ""
    # The argument that lets a kernel write its result over an input. The checks turn it off.
    in_place: str = ""
    # The argument that numbers samples of the first one, and that a GPU's kernel gets as floats.
    samples: str = ""
    # From the arguments, ones on which no rounding can change the results.
    settle: Callable[..., tuple[Any, ...]] | None = None
    # From the arguments that it names and the two first outputs, `actual` and `expected`, whether
    # these part at a choice too close to call.
    close_call: Callable[..., bool] | None = None
    # From the arguments that it names, `result` and `seed`, the part of a large call that the host
    # repeats. It is for an op that cannot be cut along its axes.
    choose_part: Callable[..., Any] | None = None
    # From the arguments, sizes of the layer that have no fixed axis.
    other_sizes: Callable[..., Hashable] | None = None

    @cached_property
    def inputs(self) -> dict[str, Axes]:
        """The axes of each argument that the signature names."""
        given = self.signature.partition("->")[0]
        return {name: tuple(axes.split()) for name, axes in _TENSOR.findall(given)}

    @cached_property
    def outputs(self) -> list[Axes]:
        """The axes of each output, in order."""
        returned = self.signature.partition("->")[2]
        return [tuple(axes.split()) for _, axes in _TENSOR.findall(returned)]
