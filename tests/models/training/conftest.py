import gc
import sys
from pathlib import Path

import pytest
import torch

# Spawned workers and the ranks import the examples by name too, so they must be on the path.
sys.path.append(str(Path(__file__).parent))


@pytest.fixture
def garbage():
    """Lists the tensors that only the cycle collector could free, which it seldom runs to do."""
    gc.freeze()  # It makes a collection quick.

    def collect():
        gc.collect()
        found = [item.shape for item in gc.garbage if isinstance(item, torch.Tensor)]
        gc.garbage.clear()
        return found

    gc.set_debug(gc.DEBUG_SAVEALL)
    yield collect
    gc.set_debug(0)
    gc.garbage.clear()
    gc.unfreeze()
