"""Says what became of each patch, through the logger `mx_driving.patcher`."""

import logging

from compat.mx_driving.patcher.reporting import PatchResult, PatchStatus

__all__ = ["PatchError", "configure_patcher_logging", "patcher_logger", "set_patcher_log_level"]

patcher_logger = logging.getLogger("mx_driving.patcher")
"""The patcher's logger, which is an ordinary one of `logging`."""

_ACTIONS = "debug", "info", "warning", "error", "silent", "exception", "exit"
_action_on = {
    PatchStatus.APPLIED: "info",
    PatchStatus.SKIPPED: "info",
    PatchStatus.FAILED: "warning",
}


class PatchError(Exception):
    """The error for an outcome whose action has been set to "exception"."""


def configure_patcher_logging(
    on_apply: str | None = None,
    on_skip: str | None = None,
    on_fail: str | None = None,
    on_error: str | None = None,
) -> logging.Logger:
    """Choose what each outcome of a patch does, and return the logger.

    An action is a level's name from "debug" to "error", or "silent", "exception" or "exit". `None`
    changes nothing. A patch that raises has failed, so `on_error` is another name for `on_fail`.
    """
    for status, action in zip(PatchStatus, (on_apply, on_skip, on_fail or on_error), strict=True):
        if action not in (None, *_ACTIONS):
            raise ValueError(f"an action must be one of {list(_ACTIONS)}, not {action!r}")
        _action_on[status] = action or _action_on[status]
    return patcher_logger


def set_patcher_log_level(level: int) -> None:
    """Set the least level of `logging` that the patcher reports."""
    patcher_logger.setLevel(level)


def _report(result: PatchResult) -> None:
    text = f"mx_driving.patcher: {result.name} {result.status.value}"
    text += f": {result.reason}" if result.reason else ""
    action = _action_on[result.status]
    if action in ("exception", "exit"):
        raise (PatchError if action == "exception" else SystemExit)(text)
    if action != "silent":
        getattr(patcher_logger, action)(text)
