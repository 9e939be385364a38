"""These tests export mmdet's detectors, in tox's `onnx` environment."""

import os

import compat

if os.environ.get("TEST_ONNX"):
    compat.install("mmcv")
else:
    collect_ignore_glob = ["*"]
