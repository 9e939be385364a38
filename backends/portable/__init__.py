"""Plain torch for any device, arranged for few calls, few waits and bounded memory.

An op has a kernel here only where that arrangement would spoil its definition in `reference`. A
sequential sweep runs on the host, in our C++ where that is installed.
"""

from compat.backends import Backend

backend = Backend(
    "portable", devices=None, priority=50, tested="run on a CPU, and on a simulated NPU"
)
