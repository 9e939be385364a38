"""`compat info`: lists the backends, the libraries that they call, and each op's kernels."""

from argparse import Namespace

from compat._ops import all_ops
from compat.cli import _machine, _output
from compat.dispatch import backends


def run(arguments: Namespace) -> None:
    """Run `compat info`."""
    ops = {
        op: [name for name, backend in backends().items() if op in backend.kernels]
        for op in all_ops()
    }
    if arguments.json:
        states = _machine.backend_states()
        report = {"backends": states, "libraries": _machine.libraries(), "ops": ops}
        _output.print_json({"machine": _machine.machine(), **report})
        return
    _machine.say_machine()
    _output.table(
        ["backend", "devices", "available"],
        [],
        [
            (
                name,
                "any" if backend.devices is None else ", ".join(backend.devices),
                "yes" if backend.available else f"no: {backend.reason}",
            )
            for name, backend in backends().items()
        ],
    )
    libraries = _machine.libraries().items()
    if libraries:
        rows = [(name, state["reason"] or state["version"] or "yes") for name, state in libraries]
        _output.table(["library", "version, or why it is not used"], [], rows)
    rows = [(op, ", ".join(names)) for op, names in ops.items()]
    _output.table(["op", "backends, in order of preference"], [], rows)
