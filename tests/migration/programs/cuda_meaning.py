"""Runs every check of `meaning/` in one process, and writes each one's failure, or `None`, as JSON.

It is run by `compat run --device cpu`. With `--late` it is run by Python, and redirects a torch
that has already compiled.
"""

import json
import sys
import traceback
import warnings
from pathlib import Path

import torch

if "--late" in sys.argv:
    from compat.migration._run._redirect import send_to

    torch.compile(lambda x: x + torch.ones(1), backend="eager")(torch.ones(1))
    send_to("cpu")
    send_to("cpu")

from meaning import autocast, autocast_calls, compiled, copies, random_numbers

warnings.simplefilter("ignore", FutureWarning)
failures = {}
for module in [compiled] if "--late" in sys.argv else [autocast, copies, random_numbers, compiled]:
    for name, check in list(vars(module).items()):
        if name.startswith("check_"):
            key = f"{Path(module.__file__).stem}.{name}"
            try:
                failures[key] = check()
            except Exception:
                failures[key] = traceback.format_exc()
dtypes = {} if "--late" in sys.argv else autocast_calls.result_dtypes()
Path(sys.argv[1]).write_text(json.dumps({"failures": failures, "dtypes": dtypes}))
