"""The Triton programs for point clouds."""
