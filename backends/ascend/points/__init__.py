"""This backend's kernels for point clouds.

The vendor's `roiaware_pool3d` and `roipoint_pool3d` are not used, since they are specified only up
to about 100 boxes and 2,048 points.
"""
