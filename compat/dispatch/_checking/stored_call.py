"""Keeps a kernel's call as a file of tensors and plain values, which loads with `weights_only`."""

import io
import os
import stat
import tempfile
import zipfile
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import torch

from compat._base.structure import Structure
from compat.dispatch._registry import run_reference

_FORMAT_VERSION = 1
_START_OF_THE_PICKLE = 4096
_FOREIGN = "it is not a call that compat.shadow() saved, or it is damaged"
_NEWER = "it was saved by a newer release of compat"
_KINDS: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(["op", "backend", "device", "call_site"], (str,)),
    "tolerance": (float, int, type(None)),
    "args": (tuple, list),
}


class StoredCall(NamedTuple):
    """A call's arguments, and where it ran. The fields are the file's keys."""

    op: str
    backend: str
    device: str
    call_site: str
    tolerance: float | None
    args: tuple[Any, ...]


def save(call: StoredCall, folder: Path) -> Path:
    """Write a call to a new file in `folder` and return its path, or raise `OSError`.

    The file is whole or absent, even if the disk fills or the process is killed.
    """
    content = call._replace(args=tuple(map(_plain, call.args)))._asdict()
    # Writing to a file itself, torch would hide a full disk behind an error of its own.
    torch.save({"compat_call": _FORMAT_VERSION, **content}, archive := io.BytesIO())
    folder.mkdir(parents=True, exist_ok=True)
    # Several ranks may share the folder.
    handle, name = tempfile.mkstemp(".partial", f"{call.op}-{call.backend}-", folder)
    draft = Path(name)
    try:
        with open(handle, "wb") as file:
            file.write(archive.getbuffer())
            file.flush()
            os.fsync(handle)
        return draft.replace(draft.with_suffix(".pt"))
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | os.PathLike[str]) -> StoredCall:
    """Read a call from a file, or raise `ValueError` with the reason why it holds none."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise ValueError("it is not a regular file")
    with open(path, "rb") as file:
        try:
            content = _content_of(file)
        except Exception as error:  # Which one a stranger's bytes cause, neither reader says.
            raise ValueError(_FOREIGN) from error
    if not isinstance(content, dict) or not isinstance(content.get("compat_call"), int):
        raise ValueError(_FOREIGN)
    if content["compat_call"] != _FORMAT_VERSION:
        raise ValueError(_NEWER)
    if not all(isinstance(content.get(name, ...), kind) for name, kind in _KINDS.items()):
        raise ValueError(_FOREIGN)
    call = StoredCall(*[content[name] for name in StoredCall._fields])
    if not call.args or not isinstance(call.args[0], torch.Tensor):
        raise ValueError(_FOREIGN)
    return call._replace(args=tuple(map(_rebuilt, call.args)))


def _content_of(file: BinaryIO) -> object:
    """Return what an undamaged file of ours holds. Any other, which may be huge, is not loaded."""
    with zipfile.ZipFile(file) as archive:
        [index] = [name for name in archive.namelist() if name.endswith("/data.pkl")]
        with archive.open(index) as pickled:
            if b"compat_call" not in pickled.read(_START_OF_THE_PICKLE):
                return None
        has_checksums = archive.getinfo(index).CRC != 0  # torch has a switch for them.
        if has_checksums and archive.testzip():
            return None
    file.seek(0)
    return torch.load(file, map_location="cpu", weights_only=True)


def _plain(arg: Any) -> Any:
    return {arg._STORED_AS: arg._stored()} if isinstance(arg, Structure) else arg


def _rebuilt(arg: Any) -> Any:
    if not isinstance(arg, dict):
        return arg
    if len(arg) != 1:
        raise ValueError(_FOREIGN)
    [(key, fields)] = arg.items()
    for structure in Structure.__subclasses__():
        if key == structure._STORED_AS:
            return structure._restored(fields, run_reference)
    raise ValueError(_NEWER)
