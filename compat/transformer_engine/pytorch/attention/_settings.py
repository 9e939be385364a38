"""The settings of the attention layers, and what their mask types and windows mean."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from torch import Tensor

from compat._ops._checks.settings import check_choice, whole_number
from compat._ops._checks.tensors import check_floats

Window = tuple[int, int]
TensorOrPair = Tensor | tuple[Tensor, Tensor]
Policies = list[dict[str, Any]]
_Setting = TypeVar("_Setting")

TOKEN_AXES = {"sbhd": ("tokens", "batch"), "bshd": ("batch", "tokens"), "thd": ("tokens",)}
_MASK_TYPES = (
    "no_mask",
    "padding",
    "causal",
    "padding_causal",
    "causal_bottom_right",
    "padding_causal_bottom_right",
    "arbitrary",
)
_OLD_SPELLINGS = dict.fromkeys(
    ("padding,causal", "causal,padding", "causal_padding"), "padding_causal"
)


class Visibility(NamedTuple):
    """Which keys a query sees. A causal mask is a window that ends at the query's own place."""

    mask_type: str
    window: Window
    bottom_right: bool

    @property
    def is_padded(self) -> bool:
        """Whether the mask type says that some tokens are padding."""
        return "padding" in self.mask_type


def visibility(mask_type: str, window: Sequence[int] | None, corner: bool | None) -> Visibility:
    """Return what `attn_mask_type`, `window_size` and `bottom_right_diagonal` say together."""
    mask_type = _OLD_SPELLINGS.get(mask_type, mask_type)
    check_choice("attn_mask_type", mask_type, _MASK_TYPES)
    is_causal = "causal" in mask_type
    bottom_right = mask_type.endswith("bottom_right") if is_causal else given_or(corner, True)
    return Visibility(mask_type, _window(mask_type, window), bottom_right)


def _window(mask_type: str, window: Sequence[int] | None) -> Window:
    is_causal = "causal" in mask_type
    unlimited = (-1, 0) if is_causal else (-1, -1)
    if window is None:
        return unlimited
    if not isinstance(window, Sequence) or len(window) != 2:
        raise ValueError(f"window_size must be a pair (left, right), not {window!r}")
    left, right = (whole_number("each side of window_size", side, least=-1) for side in window)
    if left == -1 and right <= 0:
        used = unlimited
    elif left >= 0 and (is_causal or right >= 0):
        used = left, 0 if is_causal else right
    else:
        raise ValueError(
            f"window_size must be {unlimited} or have no negative side when attn_mask_type is "
            f"{mask_type!r}, not {(left, right)}"
        )
    if right not in (-1, used[1]):
        warnings.warn(
            f"attn_mask_type {mask_type!r} turns window_size {(left, right)} into {used}",
            stacklevel=2,
        )
    return used


def policy_visibility(policy: dict[str, Any], corner: bool | None) -> Visibility:
    """Return what one of `thd_attention_policies` says, with `corner` as its default alignment."""
    required = {"sequence_ids", "mask_type", "window_size"}
    if not isinstance(policy, dict) or policy.keys() - {"bottom_right_diagonal"} != required:
        raise ValueError(
            "each of thd_attention_policies must be a dict of sequence_ids, mask_type, "
            f"window_size and perhaps bottom_right_diagonal, not {policy!r}"
        )
    corner = given_or(policy.get("bottom_right_diagonal"), corner)
    return visibility(policy["mask_type"], policy["window_size"], corner)


def given_or(given: _Setting | None, default: _Setting) -> _Setting:
    """Return a setting that a call was given, or the layer's own if that is `None`."""
    return default if given is None else given


def check_probability(name: str, value: float) -> None:
    """Raise `ValueError` unless `value` lies from 0 to 1."""
    if not 0 <= value <= 1:
        raise ValueError(f"{name} must be from 0 to 1, not {value}")


def batch_first(name: str, x: Tensor, qkv_format: str, heads: int | str, depth: int) -> Tensor:
    """Check a tensor of heads in this format, and return it with any batch axis first."""
    check_choice("qkv_format", qkv_format, TOKEN_AXES)
    check_floats(name, x, *TOKEN_AXES[qkv_format], heads, depth)
    return x.transpose(0, 1) if qkv_format == "sbhd" else x
