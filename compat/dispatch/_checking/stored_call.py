"""Keeps a kernel's call as a file of tensors and plain values, which loads with `weights_only`."""

import os
import pickle
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import torch

from compat._base.structure import Structure
from compat.dispatch._registry import run_reference

_FORMAT_VERSION = 1


class StoredCall(NamedTuple):
    """A call's arguments, and where it ran. The fields are the file's keys."""

    op: str
    backend: str
    device: str
    call_site: str
    tolerance: float | None
    args: tuple[Any, ...]


def save(call: StoredCall, folder: Path) -> Path:
    """Write a call to a new file in `folder`, and return that file's path."""
    content = call._replace(args=tuple(map(_plain, call.args)))._asdict()
    # Several ranks may share the folder.
    handle, name = tempfile.mkstemp(".pt", f"{call.op}-{call.backend}-", folder)
    with open(handle, "wb") as file:
        torch.save({"compat_call": _FORMAT_VERSION, **content}, file)
    return Path(name)


def load(path: str | os.PathLike[str]) -> StoredCall:
    """Read a call from a file, or raise `ValueError` with the reason why it holds none."""
    with open(path, "rb") as file:
        try:
            content = torch.load(file, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, ValueError, OSError):
            content = None
    if not isinstance(content, dict) or not {"compat_call", *StoredCall._fields} <= content.keys():
        raise ValueError("it is not a call that compat.shadow() saved, or it is damaged")
    if content["compat_call"] != _FORMAT_VERSION:
        raise ValueError("it was saved by a newer release of compat")
    call = StoredCall(*[content[name] for name in StoredCall._fields])
    return call._replace(args=tuple(map(_rebuilt, call.args)))


def _plain(arg: Any) -> Any:
    return {arg._STORED_AS: arg._stored()} if isinstance(arg, Structure) else arg


def _rebuilt(arg: Any) -> Any:
    if not isinstance(arg, dict):
        return arg
    [(key, fields)] = arg.items()
    for structure in Structure.__subclasses__():
        if key == structure._STORED_AS:
            return structure._restored(fields, run_reference)
    raise ValueError("it was saved by a newer release of compat")
