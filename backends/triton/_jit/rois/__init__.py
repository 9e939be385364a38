"""The Triton programs for regions of interest."""
