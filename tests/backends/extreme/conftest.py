"""Seeded inputs that are odd in size and layout, and mostly wild in one more way."""

import math
import os
import random

import pytest
import torch

import compat
from compat.dispatch._checking.compare import outputs_and_gradients

SEEDS = range(*map(int, os.environ.get("EXTREME_SEEDS", "0:20").split(":")))
TROUBLES = ["none", "not finite", "huge", "index", "setting"]
DTYPES = [torch.float32, torch.float32, torch.float64, torch.float16, torch.bfloat16]
# Around the widths of vectors and of the kernels' blocks.
SIZES = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 65, 127, 129, 255, 257, 513, 4097]
WILD_INTEGERS = [-1, 0, -(2**31), 2**31 - 1, 2**31, 2**32 + 1, 2**63 - 1, -(2**63)]
WILD_NUMBERS = [math.nan, math.inf, -math.inf, 0.0, -1.0, 1e-45, 1e30, 1e300]


class Inputs(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        torch.manual_seed(self.getrandbits(32))
        self.dtype = self.choice(DTYPES)
        self.trouble, self.may_overflow = "none", False

    def is_wild(self, trouble, chance=0.6):
        return self.trouble == trouble and self.random() < chance

    def flag(self):
        return self.random() < 0.5

    def size(self, most, least=0):
        if least == 0 and self.random() < 0.07:
            return 0
        return self.choice([size for size in SIZES if least <= size <= most])

    def count(self, *usual):
        return self.choice([*WILD_INTEGERS, 10**30] if self.is_wild("setting", 0.3) else usual)

    def number(self, *usual):
        return self.choice(WILD_NUMBERS if self.is_wild("setting", 0.4) else usual)

    def floats(self, *shape, spread=1.0, mean=0.0, grad=True, dtype=None):
        """Eighths, which give ties, and sums that are exact in any order."""
        values = (torch.randn(shape, dtype=torch.float64) * spread + torch.tensor(mean)) * 8
        return self.spoiled(values.round() / 8, grad, dtype)

    def spoiled(self, values, grad=True, dtype=None):
        values = values.to(dtype or self.dtype)
        limits = torch.finfo(values.dtype)
        if self.is_wild("not finite"):
            self.scatter(values, [math.nan, math.inf, -math.inf])
        if self.is_wild("huge"):
            sizes = [size for size in (2.0**15, 2.0**31, 2.0**63) if size < limits.max]
            sizes += [limits.max, limits.smallest_normal / 4, 0.0]
            self.scatter(values, sizes + [-size for size in sizes])
            self.may_overflow |= bool((values.abs() == limits.max).any())
        return self.laid_out(values, math.nan).requires_grad_(grad)

    def indices(self, high, *shape, dtype=None):
        values = torch.randint(max(high, 1), shape).to(
            dtype or self.choice([torch.int, torch.long])
        )
        limits = torch.iinfo(values.dtype)
        if self.is_wild("index", 0.9):
            wild = [value for value in [high, *WILD_INTEGERS] if limits.min <= value <= limits.max]
            self.scatter(values, [self.choice(wild)])
        return self.laid_out(values, limits.max)

    def scatter(self, values, wild):
        for _ in range(self.choice([1, 2, 9]) if values.numel() else 0):
            values[tuple(map(self.randrange, values.shape))] = self.choice(wild)

    def laid_out(self, values, poison):
        """Dense, so that a sanitizer sees an overrun, or else with `poison` in every gap."""
        layout = self.choice(["dense", "dense", "permuted", "offset", "gaps", "repeated"])
        if layout == "dense" or values.dim() == 0:
            return values.contiguous()
        if layout == "repeated":
            axis = self.randrange(values.dim())
            return values.narrow(axis, 0, min(1, values.shape[axis])).clone().expand(values.shape)
        axes = list(range(values.dim()))
        if layout != "offset":
            self.shuffle(axes)
        strides, length = [0] * values.dim(), 1
        for axis in reversed(axes):
            strides[axis] = length + (self.randrange(3) if layout == "gaps" else 0)
            length = strides[axis] * max(values.shape[axis], 1)
        offset = 0 if layout == "permuted" else self.choice([1, 3])
        storage = values.new_full([offset + length], poison)
        return storage.as_strided(values.shape, strides, offset).copy_(values)


def pytest_generate_tests(metafunc):
    if "draw" in metafunc.fixturenames:
        metafunc.parametrize("draw", SEEDS, indirect=True)


@pytest.fixture
def draw(request):
    inputs = Inputs(f"{request.node.originalname} {request.param}")
    troubles = request.node.get_closest_marker("troubles")
    choices = ["none", *troubles.args] if troubles else TROUBLES
    inputs.trouble = choices[request.param % len(choices)]
    torch.set_num_threads(inputs.choice([1, 1, 1, 3]))
    return inputs


def pytest_configure(config):
    config.addinivalue_line("markers", "troubles(*kinds): the kinds of wild input that apply")


def _outcome(function, args):
    try:
        return outputs_and_gradients(function, args, allow_unused=True)
    except (ValueError, TypeError) as refusal:
        return refusal


@pytest.fixture
def agree(backend, draw):
    """Checks that a call gives the reference's outputs and gradients, or the same refusal.

    The order of a sum decides between NaN and infinity, and whether the largest float overflows.
    Once an output is not finite, how far that spreads through the gradients is left open too.
    In an op that `cancels` its terms, a huge one leaves no digits to compare.
    """

    def agree(function, *args, widest=torch.float64, cancels=False):
        with compat.use_backend("reference"):
            expected = _outcome(function, args)
        try:
            actual = _outcome(function, args)
        except compat.BackendError as declined:
            pytest.skip(str(declined))
        if isinstance(expected, Exception) or isinstance(actual, Exception):
            assert repr(actual) == repr(expected)
            return
        assert actual.keys() == expected.keys()
        if cancels and draw.trouble == "huge":
            return
        spoiled = not all(expected[name].isfinite().all() for name in expected if "output" in name)
        for name, got in actual.items():
            wanted = expected[name]
            assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), name
            if not got.is_floating_point():
                assert torch.equal(got, wanted), name
                continue
            known = wanted.isfinite()
            if draw.may_overflow or (spoiled and "gradient" in name):
                known &= got.isfinite()
            elif "output" in name:
                assert torch.equal(got.isfinite(), known), name
            working = widest if got.dtype == torch.float64 else torch.float32
            scale = float(wanted[known].abs().max().clamp(min=1)) if known.any() else 1
            torch.testing.assert_close(
                got[known].double(),
                wanted[known].double(),
                rtol=torch.finfo(got.dtype).eps,
                atol=64 * torch.finfo(working).eps * scale,
                msg=lambda text, name=name: f"{name}: {text}",
            )

    return agree
