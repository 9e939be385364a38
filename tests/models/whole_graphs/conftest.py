from collections import Counter

import pytest
import torch

from compat.backends.geometry import Geometry


@pytest.fixture(autouse=True)
def _compiled_once():
    """Forbids a second compilation. An older torch must be told to trace sizes that values give."""
    torch.compiler.reset()
    is_old = torch.__version__ < "2.13"
    told = ["capture_dynamic_output_shape_ops", "capture_scalar_outputs"] if is_old else []
    with torch._dynamo.config.patch(error_on_recompile=True, **dict.fromkeys(told, True)):
        yield


@pytest.fixture
def builds(monkeypatch):
    """Counts the neighbour tables that backends build, by the kind of their geometry."""
    counts, tables = Counter(), Geometry.tables

    def counting(geometry, backend, build):
        counts[geometry.kind] += not geometry.has_tables(backend)
        return tables(geometry, backend, build)

    monkeypatch.setattr(Geometry, "tables", counting)
    return counts
