"""A contract for import-linter, under which a new library's facade needs no edit in setup.cfg."""

import re
from typing import Any

from importlinter.contracts.layers import LayersContract

from compat.migration._libraries import manifests

_PLACEHOLDER = "FACADES"


class LayersWithFacades(LayersContract):
    """Layers in which the word FACADES means each manifest's packages that no other layer names."""

    def __init__(
        self, name: str, session_options: dict[str, Any], contract_options: dict[str, Any]
    ) -> None:
        layers = contract_options["layers"]
        placed = {word for layer in layers for word in re.findall(r"\w+", layer)}
        packages = {package for library in manifests().values() for package in library.packages}
        facades = " | ".join(sorted(packages - placed))
        layers = [layer.replace(_PLACEHOLDER, facades) for layer in layers]
        super().__init__(name, session_options, contract_options | {"layers": layers})
