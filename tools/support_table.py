"""Writes the manual's support table: `python -m tools.support_table > docs/support.md`."""

from compat._ops import all_ops
from compat.dispatch import backends
from compat.migration._ops_by_name import ops_behind
from compat.mmcv import ops as mmcv_ops

_HEAD = """\
# Support table

Generated from the registry by `python -m tools.support_table`. Backends stand in order of
preference. A call past a kernel's limits goes to the next one, and `reference` has none.
"""


def markdown() -> str:
    lines = [_HEAD, "| backend | devices | how it was tested |", "|---|---|---|"]
    for name, backend in backends().items():
        lines.append(f"| `{name}` | {', '.join(backend.devices or ['any'])} | {backend.tested} |")
    lines += ["", "| op | backend | dtypes | needs | limits |", "|---|---|---|---|---|"]
    for op in all_ops().values():
        title = f"`{op.name}`"
        for name, backend in backends().items():
            if kernel := backend.kernels.get(op.name):
                served = [
                    str(dtype).removeprefix("torch.")
                    for dtype in op.dtypes
                    if not dtype.is_floating_point or dtype in (kernel.dtypes or op.dtypes)
                ]
                needs = kernel.needs.name if kernel.needs else ""
                lines.append(
                    f"| {title} | {name} | {', '.join(served)} | {needs} | {kernel.limits} |"
                )
                title = ""
    return "\n".join(lines + _mmcv_lines())


def _mmcv_lines() -> list[str]:
    lines, rest = ["", "| op | names in `mmcv.ops` |", "|---|---|"], set(mmcv_ops.__all__)
    for op in all_ops():
        if names := [name for name in mmcv_ops.__all__ if ops_behind(f"mmcv.ops.{name}", [op])]:
            lines.append(f"| `{op}` | {', '.join(names)} |")
            rest -= set(names)
    return [*lines, f"| none: plain torch, or no arithmetic | {', '.join(sorted(rest))} |"]


if __name__ == "__main__":
    print(markdown())
