"""Greedy and soft NMS in C++, through wrappers that other backends use on the host too."""

from compat.backends._shared.boxes import compiled_nms
from compat.backends.cpu import backend

backend.kernel("nms")(compiled_nms.nms)
backend.kernel("nms_rotated")(compiled_nms.nms_rotated)
backend.kernel("soft_nms")(compiled_nms.soft_nms)
