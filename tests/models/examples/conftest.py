import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest


@pytest.fixture
def example():
    folder = Path(__file__).parents[3] / "examples"
    return lambda name: SimpleNamespace(**runpy.run_path(str(folder / f"{name}.py")))
