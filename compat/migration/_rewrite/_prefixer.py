"""Changes the import statements in a file's syntax tree."""

from dataclasses import dataclass

import libcst as cst
from libcst.helpers import get_full_name_for_node

from compat.migration._libraries import owner_of_package
from compat.migration._source.moves import Move


@dataclass
class Prefixer(cst.CSTTransformer):
    """Puts `compat.` in front of the imports in `moves`, which holds them by `import_key`."""

    moves: dict[str, Move]

    def __post_init__(self) -> None:
        super().__init__()

    def leave_ImportFrom(
        self, original_node: cst.ImportFrom, updated_node: cst.ImportFrom
    ) -> cst.ImportFrom:
        """Return a `from` statement, with its module prefixed if it moves."""
        node = updated_node
        if node.relative or node.module is None:
            return node
        if isinstance(node.names, cst.ImportStar):
            names = "*"
        else:
            names = ",".join(alias.evaluated_name for alias in node.names)
        if f"{get_full_name_for_node(node.module)}:{names}" not in self.moves:
            return node
        return node.with_changes(module=_prefixed(node.module))

    def leave_Import(self, original_node: cst.Import, updated_node: cst.Import) -> cst.Import:
        """Return an `import` statement, with each name that moves prefixed."""
        aliases = [new for alias in updated_node.names for new in self._replacing(alias)]
        return updated_node.with_changes(names=aliases)

    def _replacing(self, alias: cst.ImportAlias) -> list[cst.ImportAlias]:
        name = alias.evaluated_name
        if name not in self.moves or (alias.asname and self.moves[name].only_without_as):
            return [alias]
        if alias.asname:
            return [alias.with_changes(name=_prefixed(alias.name))]
        # `import a.b` binds `a`. Without an `as`, ours would bind `compat` in its place.
        root = cst.Name(name.partition(".")[0])
        binding = alias.with_changes(name=_prefixed(root), asname=cst.AsName(root))
        if _is_loaded_with_its_package(name):
            return [binding]
        return [cst.ImportAlias(_prefixed(alias.name), cst.AsName(root)), binding]


def _is_loaded_with_its_package(module: str) -> bool:
    library = owner_of_package(module)
    return "." not in module or (library is not None and module in library.loaded_with_package)


def _prefixed(name: cst.BaseExpression) -> cst.Attribute:
    if isinstance(name, cst.Attribute):
        return name.with_changes(value=_prefixed(name.value))
    return cst.Attribute(cst.Name("compat"), cst.ensure_type(name, cst.Name))
