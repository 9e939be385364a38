"""What `compat run` was asked for. It reaches every process through the environment."""

import json
import os
from pathlib import Path
from typing import NamedTuple

_VARIABLE = "_COMPAT_RUN"


class Settings(NamedTuple):
    """The options of `compat run`, under the names of its flags."""

    only: list[str] | None
    device: str | None
    unbuilt: list[str]
    trace: bool
    shadow: bool
    save_to: str | None

    def environment(self) -> dict[str, str]:
        """Return this process's environment, with what makes a Python under it load compat."""
        folders = [str(Path(__file__).with_name("_startup")), os.environ.get("PYTHONPATH")]
        added = {_VARIABLE: json.dumps(self), "PYTHONPATH": os.pathsep.join(filter(None, folders))}
        if self.device in ("cpu", "cuda"):  # Or torch would load the real torch_npu.
            added["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
        return os.environ | added


def inherited_settings() -> Settings | None:
    """Return the options of the `compat run` that started this process, if one did."""
    if _VARIABLE not in os.environ:
        return None
    return Settings(*json.loads(os.environ[_VARIABLE]))
