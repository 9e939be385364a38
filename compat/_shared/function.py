"""The base of the classes that are autograd functions in the original libraries."""

from collections.abc import Callable
from typing import Any, ClassVar


class Function:
    """A stand-in for an autograd function, whose `apply` calls an op that has its own gradients."""

    apply: ClassVar[Callable[..., Any]]

    def __init_subclass__(cls) -> None:
        """Make `apply` raise in a subclass that has a `forward` or `backward` but no `apply`."""
        # The inherited `apply` would pass over the subclass's methods in silence.
        if "apply" not in vars(cls) and {"forward", "backward"} & set(vars(cls)):

            def refuse(*args: object, **kwargs: object) -> None:
                raise TypeError(
                    f"{cls.__name__} has its own forward or backward, which compat's base class "
                    "would not call; derive it from torch.autograd.Function"
                )

            cls.apply = staticmethod(refuse)
