"""Prints, as JSON, the module that registers each kernel: `{backend: {op: module}}`.

A kernel's own `__module__` would not do, since it may be shared, wrapped or a `partial`. So this
watches the imports of a new process, and notes which module is running as each kernel appears.
"""

import json
import sys
from importlib import import_module
from importlib.machinery import SourceFileLoader

places, running = {}, []
run_module = SourceFileLoader.exec_module


def note_new_kernels():
    parts = running[-1].split(".") if running else []
    if parts[:2] != ["compat", "backends"]:
        return
    for name, module in list(sys.modules.items()):
        if name.rpartition(".")[0] == "compat.backends" and "backend" in vars(module):
            for op in module.backend.kernels:
                places.setdefault(module.backend.name, {}).setdefault(op, running[-1])


def run_and_watch(loader, module):
    note_new_kernels()
    running.append(module.__name__)
    try:
        run_module(loader, module)
    finally:
        note_new_kernels()
        running.pop()


if __name__ == "__main__":
    SourceFileLoader.exec_module = run_and_watch
    import_module("compat.dispatch").backends()
    json.dump(places, sys.stdout)
