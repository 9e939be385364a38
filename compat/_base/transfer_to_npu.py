"""Mends the side effects of torch_npu's `transfer_to_npu`, which mx_driving imports too.

That module makes torch's CUDA names mean the NPU. What it misses depends on its release, so each
mend here looks at what it left, and not at a version.
"""

import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any

import torch

from compat._base.torch_private import (
    give_data_parallel_the_device_type,
    is_autocast_enabled,
    unwrapped,
)
from compat._base.type_names import TypeName

MODULE = "torch_npu.contrib.transfer_to_npu"
_Change = Callable[[tuple[Any, ...], dict[str, Any]], tuple[tuple[Any, ...], dict[str, Any]]]


@contextmanager
def mended() -> Iterator[None]:
    """Surround an import that may bring the module, and keep the program's warnings and logging.

    Its filter would outrank the program's, and mx_driving's `logging.basicConfig` would make the
    program's own do nothing.
    """
    root = logging.getLogger()
    handlers, level = list(root.handlers), root.level
    try:
        with warnings.catch_warnings():
            yield
    finally:  # An import that fails may already have brought it.
        root.handlers[:] = handlers
        root.setLevel(level)
        if MODULE in sys.modules:
            _mend_torch()


@cache
def _mend_torch() -> None:
    for name in ("Generator", "Event"):
        _accept_the_originals_instances(name)
    # It rewrites "cuda" in any string that is passed by position, even in a path.
    _wrap(torch, "load", _by_keyword("f", "map_location", "pickle_module"))
    _wrap(torch, "from_file", _by_keyword("filename", "shared", "size"))
    for owner, name in (
        (torch, "asarray"),
        (torch, "empty_permuted"),
        (torch.Tensor, "new"),
        (torch.nested, "nested_tensor"),
        (torch.nested, "as_nested_tensor"),
    ):
        _wrap(owner, name, _with_npu_keywords)
    give_data_parallel_the_device_type("npu")
    if torch.is_autocast_enabled is is_autocast_enabled:
        _redirect_autocast()
    _answer_to_cudas_type_names()
    if torch.distributed.is_available():
        from compat._base.hccl import with_float64

        all_reduce = with_float64(torch.distributed.all_reduce, "npu")
        for home in (torch.distributed, torch.distributed.distributed_c10d):
            vars(home)["all_reduce"] = all_reduce
        _give_the_collectives_a_capability()


def _give_the_collectives_a_capability() -> None:
    """Mend `broadcast`, which indexes the capability of what `is_cuda`. An NPU's is `None`."""
    original = torch.cuda.get_device_capability
    collectives = vars(torch.distributed.distributed_c10d)

    @wraps(original)
    def get_device_capability(*args: Any, **kwargs: Any) -> Any:
        if sys._getframe(1).f_globals is collectives:
            return 0, 0  # It then does as it would without `transfer_to_npu`.
        return original(*args, **kwargs)

    vars(torch.cuda)["get_device_capability"] = get_device_capability


def _answer_to_cudas_type_names() -> None:
    """Mend `Tensor.type()`, which programs compare with names like "torch.cuda.FloatTensor"."""
    original: Any = torch.Tensor.type

    @wraps(original)
    def type(self: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        result = original(self, *args, **kwargs)
        return TypeName(result) if isinstance(result, str) and not self.is_cpu else result

    type.__module__, type.__qualname__ = "torch", "Tensor.type"
    torch.Tensor.type = type  # type: ignore[method-assign, assignment]


def _accept_the_originals_instances(name: str) -> None:
    """Mend `isinstance` for a type in whose place it has put a subclass."""
    proxy, original = getattr(torch, name), unwrapped(name)
    if proxy is original or type(proxy) is not type(original):
        return

    def is_instance(cls: type, value: object) -> bool:
        return issubclass(type(value), original if cls is accepting else cls)

    metaclass = type(f"_Any{name}", (type(proxy),), {"__instancecheck__": is_instance})
    accepting = metaclass(name, (proxy,), {"__module__": "torch"})
    setattr(torch, name, accepting)


def _redirect_autocast() -> None:
    _wrap(torch, "is_autocast_enabled", _with_a_device_type(arguments=1))
    _wrap(torch, "set_autocast_enabled", _with_a_device_type(arguments=2))
    _wrap(torch, "get_autocast_dtype", _with_a_device_type(arguments=1))
    _wrap(torch, "set_autocast_dtype", _with_a_device_type(arguments=2))
    vars(torch)["get_autocast_gpu_dtype"] = lambda: torch.get_autocast_dtype("npu")
    vars(torch)["set_autocast_gpu_dtype"] = lambda dtype: torch.set_autocast_dtype("npu", dtype)
    _wrap(torch.amp, "custom_fwd", _with_npu_keywords)
    _wrap(torch.amp, "custom_bwd", _with_npu_keywords)


def _wrap(owner: Any, name: str, change: _Change) -> None:
    original = getattr(owner, name)

    @wraps(original)
    def redirected(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = change(args, kwargs)
        return original(*args, **kwargs)

    is_class = isinstance(owner, type)  # pickle looks a function up by these two names.
    redirected.__module__ = owner.__module__ if is_class else owner.__name__
    redirected.__qualname__ = f"{owner.__qualname__}.{name}" if is_class else name
    setattr(owner, name, redirected)


def _by_keyword(*names: str) -> _Change:
    return lambda args, kwargs: (
        args[len(names) :],
        dict(**dict(zip(names, args, strict=False)), **kwargs),
    )


def _with_npu_keywords(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    devices = {key: _as_npu(kwargs[key]) for key in ("device", "device_type") if key in kwargs}
    return args, kwargs | devices


def _with_a_device_type(arguments: int) -> _Change:
    """Supply the device type, the first of so many arguments, to an older call that means CUDA."""

    def change(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if len(args) + len(kwargs) < arguments:
            return ("npu", *args), kwargs
        return _with_npu_keywords(tuple(map(_as_npu, args)), kwargs)

    return change


def _as_npu(value: Any) -> Any:
    if type(value) is int:  # Where a device stands, a number means a GPU.
        return f"npu:{value}"
    if isinstance(value, (str, torch.device)) and str(value).partition(":")[0] == "cuda":
        return str(value).replace("cuda", "npu")
    return value
