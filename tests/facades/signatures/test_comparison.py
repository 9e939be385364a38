"""The comparison sees each kind of difference, and runs nothing of what it reads."""

import pytest
import torch

from .comparison import compare, differences
from .outline import Source

LIBRARY = {
    "__init__.py": "raise SystemExit\nfrom .layers import *\nfrom .layers import Scale as Renamed",
    "layers.py": """
import os
import torch.nn as nn
from dataclasses import dataclass
from torch.autograd import Function

def pool(x, size=2 ** 2, *, exact=False): ...

class _Base(nn.Module):
    def forward(self, x, mask=None): ...

class Scale(_Base):
    def __init__(self, by=1): ...

class Shift(Function):
    @staticmethod
    def forward(ctx, x, by=1): ...

shift = Shift.apply

@dataclass
class Recipe:
    margin: int = 0
    exact: bool = os.getenv("EXACT", "0") == "1"
""",
}


@pytest.fixture
def source(tmp_path):
    (tmp_path / "library").mkdir()
    for name, text in LIBRARY.items():
        (tmp_path / "library" / name).write_text(text)
    return Source(tmp_path)


@pytest.mark.parametrize(
    ("ours", "expected"),
    [
        (lambda x, size=4, *, exact=False: 0, []),
        (lambda x, size=3, *, exact=False: 0, ["(size) defaults to 3, not 4"]),
        (lambda x, size, *, exact=False: 0, ["(size) defaults to nothing, not 4"]),
        (lambda x, size=4, *, exact=0: 0, ["(exact) defaults to 0, not False"]),
        (lambda x, size=4: 0, ["(exact) is only theirs"]),
        (lambda y, size=4, *, exact=False: 0, ["(x) is only theirs", "(y) is only ours"]),
        (
            lambda x, size=4, exact=False: 0,
            ["(exact) is positional or keyword, not keyword-only"],
        ),
        (
            lambda x, new=0, size=4, *, exact=False: 0,
            ["(new) is only ours", "(size) is in place 3, not 2"],
        ),
        (lambda *args, **kwargs: 0, [" takes anything"]),
    ],
)
def test_a_function(source, ours, expected):
    found = sorted(compare("pool", ours, source.find("library", "pool")))
    assert found == [f"pool{line}" for line in expected]


def test_a_class_with_an_inherited_method(source):
    class Scale(torch.nn.Module):
        __module__ = "compat.library"

        def __init__(self, by=2): ...

        def forward(self, x): ...

        def fold(self): ...

    assert sorted(compare("Renamed", Scale, source.find("library", "Renamed"))) == [
        "Scale.__init__(by) defaults to 2, not 1",
        "Scale.fold is only ours",
        "_Base.forward(mask) is only theirs",
    ]


def test_an_autograd_function_takes_what_its_forward_does(source):
    assert list(compare("shift", lambda x, by=1: 0, source.find("library", "shift"))) == []


def test_a_dataclass_takes_its_fields(source):
    theirs = source.find("library", "Recipe").__init__
    assert list(compare("Recipe", lambda self, margin=0, exact=False: 0, theirs)) == []


def test_a_name_at_another_path(tmp_path):
    (tmp_path / "mmcv" / "ops").mkdir(parents=True)
    (tmp_path / "mmcv/ops/bbox.py").write_text("from .moved import bbox_overlaps")
    (tmp_path / "mmcv/ops/knn.py").write_text("")
    (tmp_path / "mmcv/ops/moved.py").write_text(
        "def bbox_overlaps(bboxes1, bboxes2, mode='iou', aligned=False, offset=0): ..."
    )
    modules = [f"compat.mmcv.ops.{name}" for name in ("bbox", "knn", "nms")]
    assert differences(Source(tmp_path), modules) == {
        "mmcv.ops.moved.bbox_overlaps is only theirs",
        "mmcv.ops.knn.KNN is only ours",
        "mmcv.ops.knn.knn is only ours",
        "mmcv.ops.nms is only ours",
    }
