"""The fused cast, against torch's own."""

import math

import pytest
import torch
from torch.testing import assert_close

from compat._ops.fp8.cast import cast as fused_cast

from .helpers import E4M3, E5M2, cast


@pytest.mark.verifies("fp8_cast")
@pytest.mark.parametrize(
    ("fp8", "given", "power_of_two", "scale"),
    [(E4M3, 200.0, False, 200), (E4M3, None, False, 448 / 9), (E5M2, None, True, 4096)],
)
def test_both_layouts_have_torchs_bytes(backend, fp8, given, power_of_two, scale):
    x, scale = torch.randn(131, 70).T, torch.tensor(float(scale))
    x[69, 130] = -9
    codes = cast(x * scale, fp8).view(torch.uint8)
    results = fused_cast(x, None if given is None else scale, fp8, power_of_two, True)
    assert_close(results, (codes, codes.T, 1 / scale[None], torch.tensor(9.0)), rtol=0, atol=0)
    assert results[0].is_contiguous()
    assert results[1].is_contiguous()


@pytest.mark.parametrize("amax", [0, math.inf, math.nan])
def test_an_amax_that_gives_no_scale(backend, amax):
    _, turned, inverse, _ = fused_cast(torch.tensor([[amax]]).float(), None, E4M3, False, False)
    assert (turned.numel(), inverse.item()) == (0, 1)
