"""Corrections for what mmcv's kernels and their ports to Ascend get wrong alike."""
