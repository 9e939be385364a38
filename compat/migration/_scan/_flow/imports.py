"""Follows an import, whether a statement or a call makes it."""

import ast
from dataclasses import replace

from compat.migration._libraries import manifests
from compat.migration._scan._flow.frame import EVERY_NAME, NO_MODULE, NO_NAME, Frame
from compat.migration._scan._flow.values import NONE, Flag, Imported, Module, Value
from compat.migration._scan._judge import Verdict, named_by_a_string
from compat.migration._scan._releases import sign_of_a_release


def follow_import(frame: Frame, statement: ast.Import) -> None:
    """Bind the names of an `import` statement."""
    for alias in statement.names:
        top = alias.name.partition(".")[0]
        value: Value = own_module(frame, alias.name)
        value = value or _outside(frame, alias.name, alias.lineno, alias.lineno)
        if alias.asname is None and alias.name != top:
            # The import speaks for the top package only if the two share their fate.
            origin, whole = getattr(value, "origin", None), frame.judge([top])
            is_shared = origin and whole and origin.verdict.state == whole.state
            value = own_module(frame, top) or Imported((top,), origin if is_shared else None)
        frame.state.names[alias.asname or top] = value


def follow_import_from(frame: Frame, statement: ast.ImportFrom) -> None:
    """Bind the names of a `from` statement."""
    source = "." * statement.level + (statement.module or "")
    module = own_module(frame, source)
    frame.module.imports_relatively |= statement.level > 0
    for alias in statement.names:
        dotted = f"{source}.{alias.name}" if statement.module else source + alias.name
        if alias.asname:
            frame.refer_to(alias.name)
        value: Value
        if alias.name == "*":
            if module:
                frame.state.names.update(module.names)
            elif (whole := _outside(frame, source, alias.lineno, statement.lineno)).is_absent:
                frame.state.names[EVERY_NAME] = whole
            continue
        if module and module is not frame.module and alias.name in module.names:
            value = module.names[alias.name]
        elif submodule := own_module(frame, dotted):
            value = submodule
        else:
            value = _outside(frame, dotted, alias.lineno, statement.lineno, is_a_name=True)
            if value.origin is None and not source.startswith("compat"):
                value = Imported(_passed_on(alias.name) or value.names)
        frame.state.names[alias.asname or alias.name] = value


def import_by_name(frame: Frame, dotted: str, line: int) -> Value:
    """Follow a call that imports a module, or that raises if its distribution is missing."""
    return own_module(frame, dotted) or _outside(frame, dotted, line, line, by_string=True)


def probe(frame: Frame, dotted: str, line: int) -> Value:
    """Follow a call that asks whether a module is there, and return its answer."""
    verdict = None if _find(frame, dotted) else frame.judge([dotted])
    if verdict is None:
        return None
    mention = frame.mention(named_by_a_string(verdict), line, "string", guarded=True)
    if verdict.state == "absent":
        return replace(NONE, settled=True, causes=(mention,))
    return Flag(True, True) if verdict.kind == "served" else None


def own_module(frame: Frame, dotted: str) -> Module | None:
    """Import one of the project's own modules, with the packages above it, if the name is one."""
    file = _find(frame, dotted)
    if file is None:
        return None
    world = frame.world
    loaded = [frame.module.file, *world.modules.packages_above(frame.module.file)]
    for each in [*world.modules.packages_above(file), file]:
        module = world.load(each)
        if each not in loaded:
            if module.failure:
                frame.fail(module.failure, NO_MODULE)
            frame.refer_to(each)
            if frame.state.runs:
                frame.module.imports.add((each, frame.on_import))
    return module


def _find(frame: Frame, dotted: str) -> str | None:
    if frame.world.judge.means_a_neighbour(dotted, frame.module.file):
        dotted = f".{dotted}"
    elif frame.world.judge.overrides_own_files(dotted):
        return None
    found = frame.world.modules.find(dotted, frame.module.file)
    if found is None and frame.module.is_script and dotted[:1] != ".":
        # A script's own folder is on the path, even if that is a package.
        found = frame.world.modules.find(f".{dotted}", frame.module.file)
    if found and found.home is not None:
        frame.module.homes.add(found.home)
    return found.file if found else None


def _outside(
    frame: Frame,
    dotted: str,
    line: int,
    first_line: int,
    is_a_name: bool = False,
    by_string: bool = False,
) -> Imported:
    """Import what is none of the project's Python files. The statement starts at `first_line`."""
    verdict, moves = frame.judge([dotted]), (line, dotted) in frame.moving
    if sign := sign_of_a_release(dotted):
        frame.mention(sign, first_line, "import", guarded=frame.catcher(NO_MODULE) is not None)
    if verdict is None and moves:  # A library's portable rest, through which ours is reached.
        frame.mention(Verdict("served", dotted), line, "import", guarded=False).moves = True
    for attempt in frame.attempts:
        attempt.imports.append(verdict is not None and verdict.kind in ("served", "unserved"))
    if verdict is None:
        return Imported((dotted,))
    lacks_only_the_name = is_a_name and verdict.kind == "unserved" and verdict.name == dotted
    classes = NO_NAME if lacks_only_the_name else NO_MODULE
    is_harmless = verdict.state == "hollow" and verdict.kind != "extension"
    guarded = is_harmless or frame.catcher(classes) is not None
    if verdict.kind not in ("served", "unserved"):
        line = first_line  # Only its package matters, so the statement is one finding.
    if by_string:
        mention = frame.mention(named_by_a_string(verdict), line, "string", guarded)
    else:
        mention = frame.mention(verdict, line, "import", guarded)
    mention.moves = moves
    if verdict.state == "absent":
        frame.fail(mention, classes)
    return Imported((dotted,), mention)


def _passed_on(name: str) -> tuple[str, ...]:
    libraries = manifests().values()
    return tuple(meaning for each in libraries for meaning in each.passed_on_as.get(name, ()))
