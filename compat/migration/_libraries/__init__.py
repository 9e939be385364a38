"""The libraries that compat replaces."""

from collections.abc import Iterable

# For each library, the modules whose place ours take.
REPLACED = {
    "spconv": ("spconv",),
    "mmcv": ("mmcv.ops", "mmcv._ext"),
    "cumm": ("cumm",),
    "transformer_engine": ("transformer_engine",),
    "mindspeed": ("mindspeed.ops.npu_rotary_position_embedding",),
    "mx_driving": ("mx_driving",),
}
OFFERED_WHOLE = ("spconv", "mmcv")


def checked(libraries: Iterable[str] | str) -> list[str]:
    chosen = [libraries] if isinstance(libraries, str) else list(libraries)
    for name in chosen:
        if name not in REPLACED:
            raise ValueError(f"unknown library {name!r}; choose from {', '.join(REPLACED)}")
    return chosen


def is_under(package: str, name: str) -> bool:
    return name == package or name.startswith(f"{package}.")


def library_of(name: str) -> str | None:
    """The library of a dotted name. The rest of mmcv is plain Python, and needs no moving."""
    root = name.partition(".")[0]
    if root == "mmcv" and not any(is_under(module, name) for module in REPLACED[root]):
        return None
    return root if root in REPLACED else None
