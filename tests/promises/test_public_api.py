"""A program that was written against a release keeps working."""

from importlib.util import find_spec
from pkgutil import resolve_name

import pytest

from . import pickle_paths
from .public_api import SNAPSHOT, breaks, describe, read, signature


def test_nothing_in_the_snapshot_is_removed_or_changed():
    promised = read(SNAPSHOT.read_text())
    assert {"compat:SubMConv3d", "compat.mmcv.ops:nms", "$ compat run"} <= promised.keys()
    assert list(breaks(promised, describe())) == []


@pytest.mark.parametrize("path", sorted(pickle_paths.promised()))
def test_each_private_path_that_a_pickle_may_hold_still_leads_to_its_name(path):
    if path.startswith("compat.scheduler") and not find_spec("diffusers"):
        pytest.skip("diffusers is not installed")
    assert resolve_name(path).__name__ == path.partition(":")[2]


def test_no_such_path_is_left_out():
    assert set(pickle_paths.private_paths_of(describe())) <= pickle_paths.promised()


@pytest.mark.parametrize(
    ("now", "kept"),
    [
        (lambda a, b=1, *, c=2: 0, True),
        (lambda a, b=1, new=0, *, c=2, newer=0, **others: 0, True),
        (lambda a, b=1, c=2: 0, True),
        (lambda a, new=0, b=1, *, c=2: 0, False),
        (lambda a, b=1, *, c=2, new: 0, False),
        (lambda a, b=2, *, c=2: 0, False),
        (lambda a, b=1, *, c=3: 0, False),
        (lambda renamed, b=1, *, c=2: 0, False),
        (lambda a, *, b=1, c=2: 0, False),
        (lambda a, b=1: 0, False),
    ],
)
def test_a_signature_may_only_gain_optional_parameters(now, kept):
    promised = read("compat:f\n    call(a, b=1, *, c=2)\n")
    assert (not list(breaks(promised, {"compat:f": {signature("call", now)}}))) == kept


def test_a_lost_name_or_fact_is_a_break_and_a_new_one_is_not():
    promised = read("compat:A\ncompat:B\n    .size\n\ncompat:c\n")
    present = {"compat:A": {".size", ".new"}, "compat:B": set(), "compat:new": set()}
    assert list(breaks(promised, present)) == ["compat:B: .size is gone", "compat:c is gone"]
