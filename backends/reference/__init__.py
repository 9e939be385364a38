"""Plain torch that stays on the tensor's device: the definition of right, in float64 too."""

from compat.backends import Backend

backend = Backend(
    "reference", devices=None, priority=0, tested="run on a CPU, and on a simulated NPU"
)
