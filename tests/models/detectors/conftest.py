"""These tests need mmdet and mmdet3d, and a process of their own, since they install compat.

Those on the NPU also need the stand-ins' folder on PYTHONPATH.
"""

import os

import compat

if os.environ.get("TEST_DETECTORS"):
    compat.install()
else:
    collect_ignore_glob = ["*"]
