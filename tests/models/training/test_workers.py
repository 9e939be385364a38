"""DataLoader workers run our ops, after the parent has started OpenMP's threads."""

import pytest
import torch
from catalogue import assert_same
from passes import Passes
from torch.utils.data import DataLoader


@pytest.mark.parametrize("start", ["fork", "spawn"])
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_worker_gives_its_parents_results(start):
    passes = Passes()
    expected = list(map(passes.__getitem__, range(len(passes))))
    torch.set_num_threads(2)
    torch.ones(10**6).exp()
    for index in range(len(passes)):
        passes[index]
    loader = DataLoader(passes, None, num_workers=1, multiprocessing_context=start, timeout=200)
    for (outputs, backends), (parents, parents_backends) in zip(loader, expected, strict=True):
        assert_same(outputs, parents)
        assert backends == parents_backends
