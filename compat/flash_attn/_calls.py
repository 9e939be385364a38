"""What flash_attn's functions share: packed inputs, and the form of their results."""

from typing import Any, NoReturn

from torch import Tensor

from compat._ops._checks.tensors import check_floats
from compat._ops.attention.dot_product import attention
from compat._ops.attention.dropout import drops_anything


class _NoProbabilities:
    """Stands for `S_dmask` under dropout, which ring attention asks for and never reads."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError("compat does not give flash_attn's attention probabilities")

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()

    __getitem__ = __len__ = __bool__ = _refuse


def probabilities(q: Tensor, dropout: float, is_wanted: bool) -> Any:
    """Return `S_dmask`, which is empty unless it is wanted and there is dropout."""
    return _NoProbabilities() if is_wanted and drops_anything(dropout) else q.new_empty(0)


def attend(q: Tensor, k: Tensor, v: Tensor, dropout: float, with_all: bool, **options: Any) -> Any:
    """Return attention's result, or `with_all` that, the log-sum-exp and `S_dmask`."""
    dropout = dropout if drops_anything(dropout) else 0.0
    out, lse = attention(q, k, v, dropout=dropout, with_lse=with_all, **options)
    return (out, lse, probabilities(q, dropout, True)) if with_all else out


def unpacked(name: str, x: Tensor, is_batched: bool) -> tuple[Tensor, ...]:
    """Return the parts of `qkv` or `kv`, one for each letter of its name."""
    check_floats(name, x, *(["batch"] if is_batched else []), "tokens", len(name), "heads", "depth")
    return x.unbind(-3)


def refuse_group(process_group: object) -> None:
    """Raise `NotImplementedError` if a layer is asked to work across ranks."""
    if process_group is not None:
        raise NotImplementedError("compat's flash_attn does not split a layer over a process_group")
