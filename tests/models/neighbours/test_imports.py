"""Supplying a library never breaks an import that works without it.

IMPORT_EVERY_MODULE=1 tries all modules of these packages, and not only those that name a library.
"""

import json
import os
import re
from importlib.util import find_spec
from pathlib import Path

from compat.migration._libraries import manifests

PACKAGES = ["accelerate", "diffusers", "megatron.core", "mmdet", "timm", "transformers"]
# If these fail, a package is missing, and the comparison shows nothing.
MUST_IMPORT = [
    "accelerate.accelerator",
    "diffusers.models.attention_dispatch",
    "megatron.core.transformer.attention",
    "mmdet.models",
    "timm.models",
    "transformers.modeling_flash_attention_utils",
]


def mention_of_a_library():
    libraries = manifests().values()
    names = [module for library in libraries for module in library.modules]
    names += [each.name.rpartition(".")[2] for library in libraries for each in library.extensions]
    names = "|".join(map(re.escape, names))
    # An import, a string that a probe takes, or a probe such as `is_xformers_available`.
    return re.compile(rf"(?:import |from |[\"']|is_)(?:{names})(?:[ .\n\"']|_\w*available)")


def modules_of(package, is_wanted):
    top, *inner = package.split(".")
    root = Path(find_spec(top).submodule_search_locations[0])
    for file in sorted(root.joinpath(*inner).rglob("*.py")):
        parts = file.relative_to(root.parent).with_suffix("").parts
        is_a_script = parts[-1] == "__main__" or {"scripts", "configs", ".mim"} & {*parts}
        if not is_a_script and is_wanted(file.read_text()):
            yield ".".join(parts).removesuffix(".__init__")


def test_no_import_fails_only_because_a_library_is_supplied(run_program, tmp_path):
    def errors_in(modules, *supplied):
        (tmp_path / "modules").write_text("\n".join(modules))
        return json.loads(run_program("imports.py", "modules", *supplied))

    is_wanted = bool if os.environ.get("IMPORT_EVERY_MODULE") else mention_of_a_library().search
    modules = [module for package in PACKAGES for module in modules_of(package, is_wanted)]
    errors = errors_in([*MUST_IMPORT, *modules], "supplied")
    assert {name: errors[name] for name in MUST_IMPORT if name in errors} == {}
    fail_anyway = errors_in(errors) if errors else {}
    print(f"{len(modules)} modules, of which these fail without compat too: {fail_anyway}")
    assert {name: error for name, error in errors.items() if name not in fail_anyway} == {}
