import pytest

from compat.backends._shared.points import pairs, stacked


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(pairs, "_PAIRS_ON_A_CPU", 150)


@pytest.fixture(params=[0, 2**20], ids=["apart", "together"])
def spare_pairs(request, monkeypatch):
    """Whether stacked samples of different sizes are padded into one batch."""
    monkeypatch.setattr(stacked, "_SPARE_PAIRS", request.param)
