"""Our C++ in csrc/: vector instructions and threads, with the same bits at any thread count."""

from compat.backends import Backend
from compat.backends._shared.compiled import probe

backend = Backend("cpu", devices=["cpu"], probe=probe, priority=100, tested="run on x86-64")
