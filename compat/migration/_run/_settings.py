"""What `compat run` or `compat.install()` was asked for. The environment takes it to workers."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

DEVICES = ("cpu", "npu", "cuda")
_VARIABLE = "_COMPAT_RUN"


class Settings(NamedTuple):
    """The options of `compat run`. But for the first two, they have the names of its flags."""

    default_libraries: bool = False
    named_libraries: Sequence[str] = ()
    device: str | None = None
    unbuilt: Sequence[str] = ()
    # A port is a module's name or file, or "" for one that exists only in another process's memory.
    extensions: Mapping[str, str] = {}
    own: Sequence[str] = ()
    not_own: Sequence[str] = ()
    trace: bool = False
    shadow: bool = False
    save_to: str | None = None

    def joined_with(self, later: "Settings") -> "Settings":
        """Return what both ask for, and raise `ValueError` if they contradict each other."""
        if self.device and later.device and self.device != later.device:
            raise ValueError(
                f"compat already sends this process's devices to {self.device}, not "
                f"{later.device}; start a new process for that"
            )
        for name, port in later.extensions.items():
            if self.extensions.get(name, port) != port:
                raise ValueError(f"{name} already has another port")
        joined = Settings(
            self.default_libraries or later.default_libraries,
            _union(self.named_libraries, later.named_libraries),
            self.device or later.device,
            _union(self.unbuilt, later.unbuilt),
            {**self.extensions, **later.extensions},
            _union(self.own, later.own),
            _union(self.not_own, later.not_own),
            self.trace or later.trace,
            self.shadow or later.shadow,
            self.save_to or later.save_to,
        )
        joined.check()
        return joined

    def check(self) -> None:
        """Raise `ValueError` for a bad device or name, or for a name that is given two meanings."""
        if self.device not in (None, *DEVICES):
            raise ValueError(f"unknown device {self.device!r}; choose from {', '.join(DEVICES)}")
        for name in (*self.unbuilt, *self.extensions, *self.own, *self.not_own):
            if not (isinstance(name, str) and all(map(str.isidentifier, name.split(".")))):
                raise ValueError(f"{name!r} is not the name of a module")
        if both := set(self.unbuilt) & set(self.extensions):
            raise ValueError(f"{min(both)} cannot both be unbuilt and have a port")
        if both := set(self.own) & set(self.not_own):
            raise ValueError(f"{min(both)} cannot be both the program's own and not its own")

    def variables(self) -> dict[str, str]:
        """Return what the environment needs, so that a Python under this process loads compat."""
        startup = str(Path(__file__).with_name("_startup"))
        folders = os.environ.get("PYTHONPATH", "")
        if folders.split(os.pathsep)[0] != startup:
            folders = os.pathsep.join(filter(None, [startup, folders]))
        added = {_VARIABLE: json.dumps(self), "PYTHONPATH": folders}
        if self.device in ("cpu", "cuda"):  # Or torch would load the real torch_npu.
            added["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
        return added


def inherited_settings() -> Settings | None:
    """Return the options that the process which started this one passed on, if it did."""
    if _VARIABLE not in os.environ:
        return None
    return Settings(*json.loads(os.environ[_VARIABLE]))


def _union(first: Iterable[str], second: Iterable[str]) -> list[str]:
    return list(dict.fromkeys([*first, *second]))
