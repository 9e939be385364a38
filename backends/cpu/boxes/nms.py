from compat.backends._shared.boxes import compiled_nms as _compiled_nms
from compat.backends.cpu import backend

backend.kernel("nms")(_compiled_nms.nms)
backend.kernel("nms_rotated")(_compiled_nms.nms_rotated)
backend.kernel("soft_nms")(_compiled_nms.soft_nms)
