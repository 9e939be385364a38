"""The activations that a convolution of spconv takes as its `act_type`."""

from typing import ClassVar

__all__ = ["Activation"]

_NAMES = ("None_", "ReLU", "Sigmoid", "LeakyReLU")


# No `Enum`, since cumm's pickles make an empty object and then give it its value.
class Activation:
    """An activation that follows a convolution: `None_`, `ReLU`, `Sigmoid` or `LeakyReLU`.

    Args:
        value: Its place in that list.
    """

    None_: ClassVar["Activation"]
    ReLU: ClassVar["Activation"]
    Sigmoid: ClassVar["Activation"]
    LeakyReLU: ClassVar["Activation"]

    def __init__(self, value: int) -> None:
        if value not in range(len(_NAMES)):
            raise ValueError(f"value must be from 0 to {len(_NAMES) - 1}, not {value!r}")
        self.value = value

    @property
    def name(self) -> str:
        """The name under which the class holds this activation."""
        return _NAMES[self.value]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Activation) and other.value == self.value

    def __hash__(self) -> int:
        return self.value

    def __repr__(self) -> str:
        return f"Activation.{self.name}"

    def __setstate__(self, value: int) -> None:
        self.value = value

    def __reduce__(self) -> tuple[type["Activation"], tuple[int]]:
        return Activation, (self.value,)


for _value, _name in enumerate(_NAMES):
    setattr(Activation, _name, Activation(_value))
