"""Puts `compat.` in front of a file's imports, and changes no other byte."""

import os
import shutil
import tempfile
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import libcst as cst
from libcst.helpers import get_full_name_for_node

from compat.migration._libraries import REPLACED
from compat.migration._source import files
from compat.migration._source.moves import moves, spelling
from compat.migration._source.names import resolve

_LOADED_WITH_THEIR_ROOT = (*REPLACED, "spconv.pytorch", "mmcv.ops", "transformer_engine.pytorch")


@dataclass
class Rewrite:
    path: Path
    before: bytes
    after: bytes
    encoding: str = "utf-8"

    def write(self) -> None:
        """The file is never seen half written."""
        path = self.path.resolve()
        if path.read_bytes() != self.before:
            raise OSError(0, "it changed while it was being migrated")
        handle, temporary = tempfile.mkstemp(dir=path.parent, prefix=".compat-")
        try:
            with open(handle, "wb") as file:
                file.write(self.after)
                file.flush()
                os.fsync(handle)
            with suppress(PermissionError):
                os.chown(temporary, path.stat().st_uid, path.stat().st_gid)
            shutil.copymode(path, temporary)
            os.replace(temporary, path)
        except BaseException:
            os.unlink(temporary)
            raise


def rewrite(path: Path, libraries: Collection[str]) -> Rewrite:
    source, tree = files.parse(path)
    result = Rewrite(path, source, source)
    if moving := {spelling(each): unnamed for each, unnamed in moves(resolve(tree), libraries)}:
        try:
            module = cst.parse_module(source + b"\n")  # LibCST drops a last lone CR.
            faithful = module.bytes[:-1] == source
            result.after = module.visit(_Prefixer(moving)).bytes[:-1]
        except (cst.ParserSyntaxError, RecursionError, UnicodeError):
            faithful = False
        if not faithful:
            raise files.Unreadable("its layout could not be kept, so edit it by hand")
        result.encoding = module.encoding
    return result


@dataclass
class _Prefixer(cst.CSTTransformer):
    moving: dict[str, bool]

    def __post_init__(self) -> None:
        super().__init__()

    def leave_ImportFrom(
        self, original_node: cst.ImportFrom, updated_node: cst.ImportFrom
    ) -> cst.ImportFrom:
        node = updated_node
        if node.relative or node.module is None:
            return node
        star = isinstance(node.names, cst.ImportStar)
        names = "*" if star else ",".join(alias.evaluated_name for alias in node.names)  # type: ignore[union-attr]
        if f"{get_full_name_for_node(node.module)}:{names}" not in self.moving:
            return node
        return node.with_changes(module=_prefixed(node.module))

    def leave_Import(self, original_node: cst.Import, updated_node: cst.Import) -> cst.Import:
        aliases = [new for alias in updated_node.names for new in self._replacing(alias)]
        return updated_node.with_changes(names=aliases)

    def _replacing(self, alias: cst.ImportAlias) -> list[cst.ImportAlias]:
        name = alias.evaluated_name
        if name not in self.moving or (alias.asname and self.moving[name]):
            return [alias]
        if alias.asname:
            return [alias.with_changes(name=_prefixed(alias.name))]
        # `import a.b` binds `a`. Without an `as`, ours would bind `compat` in its place.
        root = cst.Name(name.partition(".")[0])
        binding = alias.with_changes(name=_prefixed(root), asname=cst.AsName(root))
        if name in _LOADED_WITH_THEIR_ROOT:
            return [binding]
        return [cst.ImportAlias(_prefixed(alias.name), cst.AsName(root)), binding]


def _prefixed(name: cst.BaseExpression) -> cst.Attribute:
    if isinstance(name, cst.Attribute):
        return name.with_changes(value=_prefixed(name.value))
    return cst.Attribute(cst.Name("compat"), cst.ensure_type(name, cst.Name))
