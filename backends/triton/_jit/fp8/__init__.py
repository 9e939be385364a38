"""The Triton programs for FP8."""
