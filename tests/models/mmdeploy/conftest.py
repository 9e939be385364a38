"""In tox's `onnx` environment, these have their own process, since mmdeploy patches torch."""

import os

import compat

if os.environ.get("TEST_ONNX"):
    compat.install("mmcv")
else:
    collect_ignore_glob = ["*"]
