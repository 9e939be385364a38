"""The outcome of a patch."""

from dataclasses import dataclass
from enum import Enum

__all__ = ["PatchResult", "PatchStatus"]


class PatchStatus(Enum):
    """Whether a patch took effect, had nothing to do, or went wrong."""

    APPLIED = "applied"
    SKIPPED = "skipped"
    FAILED = "failed"


@dataclass
class PatchResult:
    """The status of the patch `name` of a `module`, and the `reason` if it was not applied."""

    status: PatchStatus
    name: str
    module: str
    reason: str | None = None
