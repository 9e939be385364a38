"""Memory stays flat while sizes change. `TRAINING_STEPS=5000 pytest -s` makes a long run of it."""

import ctypes
import gc
import os
import random
import sys

import pytest
import torch
from networks import NETWORKS, flow_scheduler, sample

STEPS = int(os.environ.get("TRAINING_STEPS", 80))


class _MallocInfo(ctypes.Structure):
    _fields_ = [("counts", ctypes.c_size_t * 10)]


def in_use():
    """The bytes that malloc has handed out, and Python's own blocks."""
    info = getattr(ctypes.CDLL(None), "mallinfo2", None) or pytest.skip("it needs glibc 2.33")
    info.restype = _MallocInfo
    sys._clear_type_cache()
    gc.collect()
    counts = info().counts
    mapped, from_the_heap = counts[4], counts[7]
    return mapped + from_the_heap, sys.getallocatedblocks()


def check_flat(step):
    sizes = random.Random(0)

    def measure(steps):
        for _ in range(steps):
            step(sizes.randrange(60))
        step(5)
        return in_use()

    for n in (0, 1, 2, 60):  # Libraries keep a workspace for their largest call of each kind.
        step(n)
    before, after = measure(40), measure(STEPS)
    grown, blocks = (late - early for early, late in zip(before, after, strict=True))
    print(f"{STEPS} steps: {grown:+} bytes from malloc, {blocks:+} Python blocks")
    assert grown < 240_000  # What a thread's cache of freed chunks can hold, which counts as used.
    assert blocks < 40  # Any object that is kept from every step takes a block each time.


@pytest.fixture(autouse=True)
def _collect_only_new_objects():
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.mark.parametrize("name", ["sparse", "detection", "attention", "transformer-delayed"])
def test_training(name):
    example = NETWORKS[name]
    module = example.module()
    check_flat(lambda n: example.step(module, example.draw(n)))


@pytest.mark.oracle("diffusers")
def test_sampling_and_replay():
    scheduler, model = flow_scheduler(), torch.nn.Linear(4, 4)

    def step(n):
        taken = sample(scheduler, model, torch.randn(n + 1, 4))[:, 1]
        taken.replay(model(taken.latents)).log_prob.sum().backward()

    check_flat(step)
