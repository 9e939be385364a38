"""What our own kernels and the self-check tell each other."""

import threading
from collections.abc import Callable
from typing import Any

CHECK_THREAD = "compat check"

# The kernels that may round their samples' places to their inputs' dtype, as their original does.
# Each has a function of its arguments that tells whether a call does.
rounds_positions: dict[Callable[..., Any], Callable[..., bool]] = {}


def is_in_a_check() -> bool:
    """Tell whether this thread is one on which a kernel is being checked."""
    return threading.current_thread().name == CHECK_THREAD
