"""These tests need mmdet and mmdet3d, and a process of their own, since they install compat."""

import os

import compat

if os.environ.get("TEST_DETECTORS"):
    compat.install()
else:
    collect_ignore_glob = ["*"]
