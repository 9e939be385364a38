"""What these programs import first, since imports take most of their time."""

import atexit
import gc
import os
import sys
from types import ModuleType

gc.disable()
atexit.register(gc.freeze)
os.environ["USE_HUB_KERNELS"] = "0"  # transformers would look for kernels to download.
sys.modules["torchao"] = None
# PyPI's torchvision is built for CUDA. Beside a CPU's torch, only this module of it fails.
sys.modules["torchvision._meta_registrations"] = ModuleType("skipped")
