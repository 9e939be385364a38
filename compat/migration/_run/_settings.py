"""What `compat run` was asked for. It reaches every process through the environment."""

import json
import os
from pathlib import Path
from typing import NamedTuple

_VARIABLE = "_COMPAT_RUN"


class Settings(NamedTuple):
    only: list[str] | None
    device: str | None
    unbuilt: list[str]
    trace: bool
    shadow: bool
    save_to: str | None

    def environment(self) -> dict[str, str]:
        folders = [str(Path(__file__).with_name("_startup")), os.environ.get("PYTHONPATH")]
        added = {_VARIABLE: json.dumps(self), "PYTHONPATH": os.pathsep.join(filter(None, folders))}
        if self.device in ("cpu", "cuda"):  # Or torch would load the real torch_npu.
            added["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
        return os.environ | added


def inherited() -> Settings | None:
    return Settings(*json.loads(os.environ[_VARIABLE])) if _VARIABLE in os.environ else None
