"""Sets compat up in a process of `compat run`, and then gives way to the machine's own file."""

import os
import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec, spec_from_file_location


def _start() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != here]
    ours = sys.modules.pop(__name__)
    if find_spec(__name__):
        import_module(__name__)
    sys.modules.setdefault(__name__, ours)

    # The program may start another Python, in which compat is not installed.
    package = os.path.normpath(os.path.join(here, "..", "..", "..", "__init__.py"))
    spec = spec_from_file_location("compat", package)
    if sys.hexversion >= 0x030A0000 and spec and spec.loader and "compat" not in sys.modules:
        sys.modules["compat"] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules["compat"])
    if "compat" in sys.modules:
        import_module("compat.migration._run._process").prepare_process()


if __name__ == "sitecustomize":
    try:
        _start()
    except Exception as error:  # Python would print it and run the program without compat.
        print(f"compat run: {type(error).__name__}: {error}", file=sys.stderr, flush=True)
        os._exit(1)
