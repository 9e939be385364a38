"""The device's own random state: a draw on it must leave the CPU's alone."""

from contextlib import contextmanager

import torch

generator = torch.Generator()


def seed(value):
    # One seed gives other numbers on a real device than on the CPU, so no test may rely on that.
    generator.manual_seed((int(value) ^ 0x5EED) % 2**64)


@contextmanager
def drawing():
    """Lends the state to the CPU's generator, since many ops take no generator."""
    host = torch.default_generator
    before = host.get_state()
    host.set_state(generator.get_state())
    try:
        yield
    finally:
        generator.set_state(host.get_state())
        host.set_state(before)


seed(0)
