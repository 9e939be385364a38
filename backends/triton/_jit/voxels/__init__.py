"""The Triton programs for voxels."""
