"""Follows a project's code as it would run under `compat run`, to tell blockers from fallbacks.

Whatever compat does not serve is taken to be missing. Its import fails, the flags that the project
sets then decide which branches run, and a use on a path that still runs has no way round it.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from compat.migration._scan._finding import Finding
from compat.migration._scan._flow.frame import Frame, World
from compat.migration._scan._flow.statements import follow
from compat.migration._scan._flow.values import Imported, Module
from compat.migration._scan._judge import Judge
from compat.migration._scan._modules import Modules
from compat.migration._scan._place import Place
from compat.migration._source.files import Project
from compat.migration._source.moves import find_moves
from compat.migration._source.names import Names, resolve_names
from compat.migration._source.reading import Unreadable
from compat.migration._source.source import Source, read_source

_MAIN_GUARD = re.compile(r"""^if\W+__name__\s*==\s*["']__main__""", re.MULTILINE)


class Flow:
    """Follows one project, and shows each file to `inspect` as it reads it.

    Attributes:
        world: What has been written down so far.
        modules: The files that have been followed.
        unread: A finding for each file that could not be read.
    """

    def __init__(
        self,
        project: Project,
        modules: Modules,
        judge: Judge,
        inspect: Callable[[Source, Names, str], None],
    ) -> None:
        self._project, self._inspect = project, inspect
        self.world = World(modules, judge, self._load)
        self.modules: dict[str, Module] = {}
        self.unread: list[Finding] = []

    def follow(self, file: str) -> None:
        """Follow a file, with its functions and all that it imports from the project."""
        self._load(file)
        for home, body in self.world.waiting:  # The list grows as it is read.
            with self._reading(home):
                body()
        self.world.waiting.clear()

    def _load(self, file: str) -> Module:
        if file in self.modules:
            return self.modules[file]
        module = self.modules[file] = Module(file)
        if found := self.world.judge.kernel_files.get(file):  # None of its own code runs.
            for name in found.served | found.others:
                module.names[name] = Imported((f"{found.known.name}.{name}",))
            return module
        with self._reading(file):
            source = read_source(self._project.root / file)
            names = resolve_names(source.tree)
            self._inspect(source, names, file)
            moves = [move.imported for move in find_moves(names, self.world.judge.replaced)]
            moving = {(each.line, each.name) for each in moves}
            module.is_script = bool(_MAIN_GUARD.search(source.code))
            scope = self.world.scope("" if module.is_script else file)
            frame = Frame(self.world, module, source, moving, scope)
            for statement in source.tree.body:
                module.names = frame.state.names  # An import that comes back here sees these.
                follow(frame, [statement])
            module.names, module.failure = frame.state.names, frame.state.failure
        return module

    @contextmanager
    def _reading(self, file: str) -> Iterator[None]:
        """Turn one file's fault into a finding, so that the others are still read."""
        name = file.rpartition("/")[2]
        try:
            yield
        except Unreadable as error:
            self.unread.append(Place(file, error.line).finding("skipped", name, str(error)))
        except RecursionError:
            cause = "it is nested too deeply to be read to its end"
            self.unread.append(Place(file, 1).finding("skipped", name, cause))
