"""OpenPCDet's 3D boxes, as our ops take them."""

from compat._ops.boxes.layouts import from_the_bottom as from_the_bottom

# OpenPCDet widens a box's sides by these, in its GPU and in its CPU code.
GPU_MARGIN, CPU_MARGIN = 1e-5, 1e-2
