"""The calls that the portable kernels' limits pass on to the reference."""

import pytest
import torch

import compat
from compat._ops.boxes.nms import nms_quadri, nms_rotated
from compat._ops.image.carafe import carafe
from compat._ops.image.correlation import correlation
from compat._ops.image.stylegan import upfirdn2d
from compat.backends.portable import _host

pytestmark = [pytest.mark.only_backend("portable"), pytest.mark.usefixtures("backend")]


def reason_to_decline(function, *args):
    with compat.trace() as trace:
        function(*args)
    (call,) = trace.calls
    return call.declined.get("portable")


def correlate(dilation_patch):
    maps = torch.ones(1, 2, 3, 3)
    return correlation(maps, maps, 1, 1, 1, 0, 1, dilation_patch)


def upsample(channels):
    return carafe(torch.ones(1, channels, 2, 2), torch.ones(1, 1, 2, 2), 1, 1, 1)


def resample(height):
    return upfirdn2d(torch.ones(1, 1, height, 2), None, 1, 1, 1, False, 1)


def suppress_quadrilaterals(threshold):
    return nms_quadri(torch.ones(2, 8), torch.ones(2), None, threshold)


@pytest.mark.parametrize(
    ("function", "within", "beyond", "need"),
    [
        (correlate, (9, 8), (1, 9), "a horizontal dilation_patch of at most 8"),
        (upsample, 1, 0, "at least one channel"),
        (resample, 1, 0, "at least one channel and one pixel"),
        (suppress_quadrilaterals, 0, -0.1, "a threshold of 0 or more"),
    ],
)
def test_a_limit_declines_only_the_calls_beyond_it(function, within, beyond, need):
    assert reason_to_decline(function, within) is None
    assert reason_to_decline(function, beyond) == f"it needs {need}"


def test_only_the_compiled_sweep_takes_a_negative_threshold(monkeypatch):
    args = torch.ones(2, 5), torch.ones(2), None
    if not _host.why_no_compiled_kernels():
        assert reason_to_decline(nms_rotated, *args, -0.1) is None
    monkeypatch.setattr(_host, "why_no_compiled_kernels", lambda: "there was no compiler")
    assert reason_to_decline(nms_rotated, *args, 0) is None
    assert "a threshold of 0 or more" in reason_to_decline(nms_rotated, *args, -0.1)
