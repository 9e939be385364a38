"""No function of any library lets `dynamo=False` turn its sample's values or `len` into constants.

The other exporter has no values to read. This one only warns where Python reads one, so each call
must either read none, or raise.
"""

import sys
import warnings
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_flatten, tree_unflatten

from compat._base.torch_private import comes_from_traced_values, is_jit_tracing
from compat.migration._libraries import manifests

from ...migration.calls import FUNCTIONS
from ...migration.test_ops_behind_names import offered

READS = {f"__{name}__" for name in ("bool", "float", "index", "int", "len")}
READS |= {"equal", "item", "numpy", "tolist"}


class Reads(TorchFunctionMode):
    """Keeps the places at which Python reads a value that came from the inputs."""

    def __init__(self):
        super().__init__()
        self.places = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        is_read = getattr(function, "__name__", "") in READS and is_jit_tracing()
        if is_read and comes_from_traced_values(args[0]):
            caller = sys._getframe(1)
            while "/torch/" in caller.f_code.co_filename:
                caller = caller.f_back
            self.places.add(f"{caller.f_globals['__name__']}:{caller.f_lineno}")
        return function(*args, **(kwargs or {}))


def reads_of(function, arguments):
    """Return the places of a call's reads, or `None` if its export raises."""
    leaves, shape = tree_flatten(arguments)
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]

    def call(*tensors):
        given = dict(zip(places, tensors, strict=True))
        with reads:
            function(*tree_unflatten([given.get(*each) for each in enumerate(leaves)], shape))
        return torch.zeros(())

    reads = Reads()
    with patch("torch.onnx.is_in_onnx_export", lambda: True), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            torch.jit._get_trace_graph(call, tuple(leaves[place].detach() for place in places))
        except Exception:
            return None
    return reads.places


def test_each_call_reads_no_value_or_is_refused():
    found = {}
    for library, calls in FUNCTIONS.items():
        names = {function: dotted for dotted, function in offered(manifests()[library])}
        for function, dotted in names.items():
            *_, module, name = dotted.split(".")
            for place, arguments in enumerate(calls.get(f"{module}.{name}") or calls.get(name, ())):
                found[dotted, place] = reads_of(function, arguments)
    assert {call: places for call, places in found.items() if places} == {}
    assert sum(places is not None for places in found.values()) >= 80


def test_a_read_is_noticed():
    assert reads_of(lambda x: x[: int(x.sum())], [torch.ones(2)])
    assert reads_of(lambda x: x[: int(x.shape[0])], [torch.ones(2)]) == set()
