"""The queue of the weights' gradients that backward has left for `backward_dw`."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any


class WeightGradStore:
    """A layer's `wgrad_store`: products that are still to be made, oldest first.

    It `is_awaited` once the program has shown that it will call `backward_dw`. `enabled` does not
    show that, since release 0.1.0 promised the gradients after backward whatever the option.
    """

    def __init__(self, delay_wgrad_compute: bool = False, is_awaited: bool = False) -> None:
        self.enabled, self.is_awaited = delay_wgrad_compute, is_awaited
        self._waiting: deque[tuple[Sequence[Any], Callable[..., Any]]] = deque()

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave the waiting products out of a copy, since they belong to this layer's weights."""
        return WeightGradStore, (self.enabled, self.is_awaited)

    def delay_wgrad_compute(self) -> bool:
        """Return whether backward may leave its products here."""
        return self.enabled

    def enable_delay_wgrad_compute(self) -> None:
        """Have later passes leave their products here."""
        self.enabled = self.is_awaited = True

    def disable_delay_wgrad_compute(self) -> None:
        """Have later passes make their products in backward."""
        self.enabled = False

    def is_empty(self) -> bool:
        """Return whether no product is waiting."""
        return not self._waiting

    def put(self, tensor_list: Sequence[Any], func: Callable[..., Any]) -> None:
        """Queue `func(*tensor_list)`, which gives the gradients of a weight and of its bias."""
        self._waiting.append((tensor_list, func))

    def pop(self) -> tuple[Any, Sequence[Any]]:
        """Make the oldest product, and return its result and its arguments."""
        tensors, function = self._waiting.popleft()
        return function(*tensors), tensors
