import pytest

from compat.backends._shared.points import pairs


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(pairs, "_PAIRS_ON_A_CPU", 150)
