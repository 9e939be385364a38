"""What the original needs around an export to ONNX. compat's layers export without it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

__all__ = ["is_in_onnx_export_mode", "onnx_export", "te_translation_table"]

te_translation_table: dict[Callable[..., object], Callable[..., object]] = {}
"""The translations to give the exporter, of which compat needs none."""

_is_enabled = ContextVar("onnx_export", default=False)


@contextmanager
def onnx_export(enabled: bool = False) -> Iterator[None]:
    """Set what `is_in_onnx_export_mode` returns within the block. It changes no layer."""
    token = _is_enabled.set(enabled)
    try:
        yield
    finally:
        _is_enabled.reset(token)


def is_in_onnx_export_mode() -> bool:
    """Return the setting of the innermost `onnx_export`, or `False` outside any."""
    return _is_enabled.get()
