"""The device's own random state: a draw on it must leave the CPU's alone."""

from contextlib import contextmanager

import torch

generator = torch.Generator()
_offset = torch.zeros(1, dtype=torch.int64)  # How far the vendor's own calls have drawn.
_on_the_device = {}  # By address, since a kernel is given a new Python object for one.


def new_generator(device):
    """Stands for `torch.Generator("npu")`, which a device made in Python cannot have."""
    made = torch.Generator()
    _on_the_device[made._cdata] = made
    return made


def is_on_the_device(given):
    return given._cdata in _on_the_device


def seed(value):
    # One seed gives other numbers on a real device than on the CPU, so no test may rely on that.
    generator.manual_seed((int(value) ^ 0x5EED) % 2**64)
    _offset.zero_()


def next_philox_inputs(count):
    """The seed as an int64, and the offset, which moves on by a multiple of 4."""
    offset = int(_offset)
    _offset.add_(count + -count % 4)
    return (generator.initial_seed() + 2**63) % 2**64 - 2**63, offset


def get_state():
    return torch.cat([_offset.view(torch.uint8), generator.get_state()])


def set_state(state):
    _offset.view(torch.uint8).copy_(state[: _offset.nbytes])
    generator.set_state(state[_offset.nbytes :].clone())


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
