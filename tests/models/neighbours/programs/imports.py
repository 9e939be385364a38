"""Imports the modules that a file lists, and prints as JSON the error of each that fails.

With a second argument it first supplies every library that compat has.
"""

import json
import sys
from importlib import import_module
from pathlib import Path

import start  # noqa: F401

if sys.argv[2:]:
    import compat
    from compat.migration._libraries import manifests

    compat.install()
    compat.install([name for name, library in manifests().items() if library.only_if_named])

errors, folders = {}, sys.path.copy()
for name in Path(sys.argv[1]).read_text().split():
    try:
        import_module(name)
    except (Exception, SystemExit) as error:
        errors[name] = repr(error)
    sys.path[:] = folders  # One of Megatron's scripts adds a folder, which hides other packages.
print(f"\n{json.dumps(errors)}")
