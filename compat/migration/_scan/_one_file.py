"""Finds what one file shows by itself, whichever of its paths run."""

from collections.abc import Iterator

from compat.migration._scan._devices import (
    FAILS_ON_A_CPU,
    asserted_lines,
    device_clues,
    hard_coded,
    nodes_near,
)
from compat.migration._scan._finding import Finding
from compat.migration._scan._judge import Judge, named_by_a_string
from compat.migration._scan._place import place_in
from compat.migration._scan._schedulers import own_sde_steps
from compat.migration._scan._strings import named_in_strings, string_clues
from compat.migration._scan._vendor_names import what_runs_off_an_npu
from compat.migration._source.names import Names
from compat.migration._source.source import Source


def findings_in(source: Source, names: Names, file: str, judge: Judge) -> Iterator[Finding]:
    """Yield a file's devices, float64 and SDE steps, its configs' layers, and unread cells."""
    nodes = nodes_near(source.tree, source.code, [*device_clues(names), *string_clues()])
    asserted = asserted_lines(nodes)
    for kind, name, line in hard_coded(nodes, names):
        fails = name == ".is_cuda" and line in asserted
        detail = FAILS_ON_A_CPU if fails else what_runs_off_an_npu(name)
        yield place_in(source, file, line).finding(kind, name, detail)
    for node in nodes:
        for name, line in named_in_strings(node):
            if verdict := judge.judge([name], ""):
                yield named_by_a_string(verdict).finding_at(place_in(source, file, line))
    for name, line, advice in own_sde_steps(source.tree, source.code):
        yield place_in(source, file, line).finding("scheduler", name, advice)
    for line, cause in source.unread:
        yield place_in(source, file, line).finding("skipped", file.rpartition("/")[2], cause)
