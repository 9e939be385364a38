"""Programs that work with either release, which get spconv 2 whichever they try first."""

import runpy
import sys

import numpy as np
import pytest

import compat.spconv
from compat.spconv import pytorch as second

PROBES = {
    "import": """
try:
    from spconv import SparseConvTensor, SubMConv3d
except ImportError:
    from spconv.pytorch import SparseConvTensor, SubMConv3d
""",
    "submodule": """
def choose():
    try:
        from spconv.conv import (
            SubMConv3d,
        )
    except ImportError:
        from spconv.pytorch.conv import SubMConv3d
    return SubMConv3d
SubMConv3d = choose()
""",
    "attribute": """
try:
    import spconv
    spconv.SparseModule
except AttributeError:
    from spconv import pytorch as spconv
SubMConv3d = spconv.SubMConv3d
""",
    "hasattr": """
import spconv
SubMConv3d = (spconv if hasattr(spconv, "SubMConv3d") else spconv.pytorch).SubMConv3d
""",
    "getattr": """
import spconv, spconv.pytorch
SubMConv3d = getattr(spconv, "SubMConv3d", None) or spconv.pytorch.SubMConv3d
""",
    "flag": """
import importlib
try:
    from spconv.utils import VoxelGeneratorV2
    is_old = True
except ImportError:
    is_old = False
spconv = importlib.import_module("spconv") if is_old else importlib.import_module("spconv.pytorch")
SubMConv3d = spconv.SubMConv3d
""",
}
FOR_THE_FIRST = {
    "optional": "try:\n    from spconv import SubMConv3d\nexcept ImportError:\n    pass",
    "both": "import spconv.pytorch\nfrom spconv import SubMConv3d",
    "work in a try": """
import spconv, spconv.pytorch
try:
    SubMConv3d = type(spconv.SubMConv3d(1, 1, 3))
except MemoryError:
    pass
""",
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    for name, module in list(sys.modules.items()):
        if name.startswith("compat.spconv"):
            monkeypatch.setitem(sys.modules, name.removeprefix("compat."), module)

    def names_of(program):
        (tmp_path / "program.py").write_text(program)
        return runpy.run_path(str(tmp_path / "program.py"))

    return names_of


@pytest.mark.parametrize("form", PROBES)
def test_a_program_that_tries_spconv_1_first_gets_spconv_2(run, form):
    assert run(PROBES[form])["SubMConv3d"] is second.SubMConv3d


@pytest.mark.parametrize("form", FOR_THE_FIRST)
def test_a_program_that_means_spconv_1_gets_it(run, form):
    assert run(FOR_THE_FIRST[form])["SubMConv3d"] is compat.spconv.SubMConv3d


def test_openpcdets_probe_gets_the_generator_whose_voxels_are_float32(run):
    program = """
try:
    from spconv.utils import VoxelGeneratorV2 as Generator
except:
    try:
        from spconv.utils import VoxelGenerator as Generator
    except:
        from spconv.utils import Point2VoxelCPU3d as Generator
"""
    generator = run(program)["Generator"]([1, 1, 1], [0, 0, 0, 2, 2, 2], 3, 5, 1)
    assert generator.point_to_voxel(np.ones((1, 3)))[0].numpy().dtype == np.float32
