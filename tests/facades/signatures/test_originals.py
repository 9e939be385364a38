"""Our signatures are those in the sources of mmcv and Transformer Engine."""

import inspect
import os
import platform
import re
from importlib.metadata import distributions
from pathlib import Path

import pytest

import compat.transformer_engine
from compat.mmcv import _ext

from ...promises.public_api import exported, public_modules
from . import deliberate
from .comparison import differences
from .outline import Source

only_on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it has no other wheel")


@pytest.fixture(scope="module")
def source():
    source = Source(Path(os.environ["ORIGINAL_SOURCES"]))
    for package in ("mmcv.ops", "transformer_engine.pytorch"):
        assert source.file(package), f"{source.folder} lacks the source of {package}"
    return source


def test_the_sources_are_the_releases_that_we_follow(source):
    versions = {
        each.name.replace("-", "_"): each.version
        for each in distributions(path=[str(source.folder)])
    }
    assert versions["mmcv_lite"] == "2.2.0"
    ours = compat.transformer_engine.__version__
    assert versions["transformer_engine"].split(".")[:2] == ours.split(".")[:2]


@pytest.mark.parametrize(
    ("facade", "reasons"),
    [
        pytest.param("compat.mmcv.ops", deliberate.MMCV, id="mmcv"),
        pytest.param("compat.transformer_engine", deliberate.TRANSFORMER_ENGINE, id="engine"),
        pytest.param("compat.xformers", deliberate.XFORMERS, id="xformers", marks=only_on_x86),
    ],
)
def test_every_difference_is_deliberate(source, facade, reasons):
    found = differences(source, public_modules(facade))
    listed = {line for lines in reasons.values() for line in lines}
    report = [f"not listed: {line}" for line in sorted(found - listed)]
    report += [f"listed, but gone: {line}" for line in sorted(listed - found)]
    assert not report, "\n".join(report)


@pytest.mark.parametrize("name", exported(_ext))
def test_mmcvs_extension_takes_the_keywords_of_its_bindings(source, name):
    bindings = (source.folder / "mmcv/ops/csrc/pytorch/pybind.cpp").read_text()
    binding = re.search(rf'm\.def\(\s*"{name}",[^;]*', bindings)[0]
    ours = list(inspect.signature(getattr(_ext, name)).parameters)
    assert ours == re.findall(r'arg\("(\w+)"\)', binding)
