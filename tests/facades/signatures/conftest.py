"""ORIGINAL_SOURCES names the DIR of `pip install --no-deps --target DIR -r originals.txt`.

Without it, only the tests of the comparison itself are collected.
"""

import os

if "ORIGINAL_SOURCES" not in os.environ:
    collect_ignore = ["test_originals.py"]
