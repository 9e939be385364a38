"""Writes the manual's support table, from the registry of kernels and the libraries' manifests."""

import runpy
from collections.abc import Iterable, Iterator
from pathlib import Path

from compat._ops import all_ops
from compat.dispatch import backends
from compat.migration._catalogue import served_modules
from compat.migration._catalogue._facades import exported_names, offered_names
from compat.migration._libraries import Manifest, manifests

FILE = Path(__file__).parents[1] / "docs/support.md"
_HEAD = """\
# Support table

`make generate` writes this page from the registry of kernels and the libraries' manifests. Backends
stand in order of preference. A call past a kernel's limits goes to the next one, and `reference`
has none."""
_ONNX = """\
## ONNX

This compares each op's [exported graph](deploy.md), at opset 18, with the operators that CANN's
ops-nn, ops-math and ops-cv registered in August 2026. The comparison is by name, and leaves out
`Constant`. It also counts `Unique`'s axis and first indices as not found, but no other attribute or
dtype. An operator that was not found may still be read elsewhere, and ATC itself has not been run.
An op without a graph raises an error that names it."""
_NO_OP = "none: plain torch, or no arithmetic"


def text() -> str:
    """Return the whole page, as Markdown."""
    blocks = [
        _HEAD,
        _table(["backend", "devices", "how it was tested"], _backend_rows()),
        "## Kernels",
        _table(["op", "backend", "dtypes", "needs", "limits"], _kernel_rows()),
        _ONNX,
        _table(["op", "its graph and CANN's operators", "not found"], _onnx_rows()),
        "## Libraries",
        _table(["library", "replaces", "by default", "package metadata"], _library_rows()),
    ]
    for name, library in manifests().items():
        blocks += [f"### {name}", _table(["op", "names that can run it"], _name_rows(library))]
    return "\n\n".join(blocks) + "\n"


def _table(headings: list[str], rows: Iterable[list[str]]) -> str:
    heading, *body = [f"| {' | '.join(cells)} |" for cells in (headings, *rows)]
    return "\n".join([heading, "|" + "---|" * len(headings), *body])


def _backend_rows() -> Iterator[list[str]]:
    for name, backend in backends().items():
        devices = "any" if backend.devices is None else ", ".join(backend.devices)
        yield [f"`{name}`", devices or "any, during an export", backend.tested]


def _kernel_rows() -> Iterator[list[str]]:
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
                yield [title, name, ", ".join(served), needs, kernel.limits]
                title = ""


def _onnx_rows() -> Iterator[list[str]]:
    not_found = runpy.run_path(str(Path(__file__).with_name("cann_operators.py")))["NOT_FOUND"]
    for name in all_ops():
        if name not in backends()["onnx"].kernels:
            yield [f"`{name}`", "has no graph", ""]
        elif missing := ", ".join(f"`{operator}`" for operator in sorted(not_found.get(name, ()))):
            yield [f"`{name}`", "goes beyond them", missing]
        else:
            yield [f"`{name}`", "stays within them", ""]


def _library_rows() -> Iterator[list[str]]:
    for name, library in manifests().items():
        modules = [*library.modules, *dict(library.own_modules_served)]
        replaced = ", ".join(f"`{module}`" for module in modules)
        when = "always" if library.offered_whole else "where it is missing"
        if not library.modules:
            when = "where the project's own cannot run"
        when = "only when it is named" if library.only_if_named else when
        yield [f"`{name}`", replaced, when, " ".join(library.distribution or ["none"])]


def _name_rows(library: Manifest) -> Iterator[list[str]]:
    """Yield each op with the library's names that run it, and then its exports that run none."""
    names_by_op: dict[str, set[str]] = {op: set() for op in [*sorted(library.ops), _NO_OP]}
    for module, facade in served_modules(library):
        for name in offered_names(facade):
            ops = library.ops_behind(f"{module}.{name}")
            for op in ops:
                names_by_op[op].add(name)
            if not ops and name in exported_names(facade):
                names_by_op[_NO_OP].add(name)
    for op, names in names_by_op.items():
        if names:
            yield [op if op == _NO_OP else f"`{op}`", ", ".join(sorted(names))]


if __name__ == "__main__":
    FILE.write_text(text())
