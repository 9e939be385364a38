"""COMPILED_MMCV=1 says that the installed mmcv has its compiled ops, and these fail without them.

Importing `mmcv.ops` enters its layers in mmengine's registry, so run this folder in a process of
its own.
"""

import os

if not os.environ.get("COMPILED_MMCV"):
    collect_ignore_glob = ["*"]
