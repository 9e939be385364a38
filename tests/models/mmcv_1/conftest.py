"""MMCV_1_RELEASES names a folder that has mmcv 1.4.0 and 1.7.2, each in a folder of its number."""

import os

collect_ignore = ["programs"]
if "MMCV_1_RELEASES" not in os.environ:
    collect_ignore_glob = ["*"]
