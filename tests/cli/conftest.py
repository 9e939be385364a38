from typing import NamedTuple

import numpy as np
import pytest

from compat._bench.lidar.street import simulate_street
from compat.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def street():
    return simulate_street().numpy()


@pytest.fixture
def small_scan(street, tmp_path):
    """A few hundred points of a car and the road."""
    path = tmp_path / "small.bin"
    street[np.hypot(street[:, 0] - 17, street[:, 1] + 2) < 1.5].tofile(path)
    return path
