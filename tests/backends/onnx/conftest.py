"""Exports to ONNX, in tox's `onnx` environment. They need the `[onnx]` extra, and TEST_ONNX set."""

import os

import pytest

from .exporting import EXPORTERS

collect_ignore_glob = [] if os.environ.get("TEST_ONNX") else ["*"]


@pytest.fixture(params=EXPORTERS.values(), ids=EXPORTERS)
def dynamo(request):
    """Each of torch's two exporters in turn."""
    return request.param
