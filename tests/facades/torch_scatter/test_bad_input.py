"""Each mistake raises an error that names its argument, and leaves `out` as it was."""

import pytest
import torch

import compat
from compat import torch_scatter as ts
from compat._base import deferred_checks

SRC, INDEX, INDPTR = torch.ones(4, 2), torch.tensor([0, 0, 1, 2]), torch.tensor([0, 2, 3, 4])
SCATTERS = [name for name in ts.__all__ if name.startswith("scatter")]


@pytest.mark.parametrize("name", SCATTERS)
@pytest.mark.parametrize(
    ("entry", "dim_size"), [(-1, None), (-1, 3), (3, 3), (2**40, None), (-(2**63), 3)]
)
def test_an_index_outside_the_groups(name, entry, dim_size):
    with pytest.raises(ValueError, match=f"index must lie in .* but holds {entry}"):
        getattr(ts, name)(SRC, torch.tensor([0, entry, 1, 2]), 0, dim_size=dim_size)


def test_a_stray_index_cannot_reach_the_next_member_of_a_batch():
    out, index = torch.zeros(2, 2), torch.tensor([[0, 2], [0, 1]])
    for function in (ts.segment_coo, ts.gather_coo):
        with pytest.raises(ValueError, match=r"index must lie in \[0, 2\), but holds 2"):
            function(torch.ones(2, 2), index, out)
    assert not out.any()


@pytest.mark.parametrize(
    ("pointers", "message"),
    [([0, 3, 2, 4], "never fall"), ([-1, 2, 3, 4], "holds -1"), ([0, 2, 3, 5], "holds 5")],
)
def test_pointers_that_fall_or_leave_the_rows(pointers, message):
    with pytest.raises(ValueError, match=f"indptr must .*{message}"):
        ts.segment_csr(SRC, torch.tensor(pointers))
    with pytest.raises(ValueError, match=f"indptr must .*{message}"):
        ts.gather_csr(SRC[:3], torch.tensor(pointers), torch.zeros(4, 2))


MISTAKES = {
    "index of shape": lambda: ts.scatter(SRC, INDEX),
    r"index of shape \[4, 3\]": lambda: ts.scatter(SRC, INDEX[:, None].expand(4, 3), 0),
    r"index of shape \[4, 1, 1\]": lambda: ts.scatter(SRC, INDEX[:, None, None], 0),
    "index must have dtype": lambda: ts.scatter(SRC, INDEX.float(), 0),
    "index must be a torch.Tensor": lambda: ts.scatter(SRC, [0, 0, 1, 2], 0),
    "index must have at least one axis": lambda: ts.segment_coo(SRC, INDEX[0]),
    "index on meta": lambda: ts.scatter(SRC, INDEX.to("meta"), 0),
    "indptr of shape": lambda: ts.segment_csr(SRC, torch.zeros(3, 2).long()),
    "indptr must have one more pointer": lambda: ts.gather_csr(SRC, INDPTR),
    "dim is 2": lambda: ts.scatter(SRC, INDEX, 2),
    "dim must be at least -2": lambda: ts.scatter(SRC, INDEX, -3),
    "dim_size must be at least 0": lambda: ts.scatter(SRC, INDEX, 0, dim_size=-1),
    "dim_size must be an integer": lambda: ts.scatter(SRC, INDEX, 0, dim_size=3.0),
    "the result would take": lambda: ts.scatter(torch.ones(4, 64), INDEX, 0, dim_size=2**30),
    "reduce must be one of": lambda: ts.scatter(SRC, INDEX, 0, reduce="amax"),
    "reduce must .* not 'mul'": lambda: ts.segment_coo(SRC, INDEX, reduce="mul"),
    "src must have at least one axis": lambda: ts.scatter(SRC[0, 0], INDEX[0]),
    "src must have a floating dtype": lambda: ts.scatter_softmax(INDEX, INDEX),
    "src must have a floating or an integer": lambda: ts.scatter_max(INDEX > 0, INDEX),
    r"out must have shape \[any, 2\]": lambda: ts.scatter(SRC, INDEX, 0, torch.zeros(3, 1)),
    r"out must have shape \[3, 2\]": lambda: ts.segment_csr(SRC, INDPTR, torch.zeros(2, 2)),
    r"out must have shape \[4, 2\]": lambda: ts.gather_coo(SRC, INDEX, torch.zeros(3, 2)),
    "out must have the dtype": lambda: ts.scatter_max(SRC, INDEX, 0, torch.zeros(3, 2).half()),
    "out overlaps itself": lambda: ts.scatter(SRC, INDEX, 0, torch.zeros(4).unfold(0, 2, 1)),
    "out overlaps": lambda: ts.segment_csr(SRC, INDPTR, torch.zeros(2).expand(3, 2)),
    "out on meta": lambda: ts.scatter(SRC, INDEX, 0, torch.zeros(3, 2, device="meta")),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_wrong_argument_is_named(message):
    with pytest.raises((ValueError, TypeError), match=message):
        MISTAKES[message]()


def test_a_gpu_raises_on_a_later_call_and_gives_nan_meanwhile(monkeypatch):
    monkeypatch.setattr(deferred_checks, "DEVICE_TYPES", {"cpu"})
    monkeypatch.setattr(deferred_checks, "_boards", {})
    assert ts.segment_csr(SRC, INDPTR).equal(ts.scatter(SRC, INDEX, 0, dim_size=3))
    for name, call in [
        ("index", lambda: ts.scatter_max(SRC, INDEX, 0, dim_size=2)[0]),
        ("index", lambda: ts.scatter_softmax(SRC, INDEX - 1, 0, dim_size=3)),
        ("index", lambda: ts.gather_coo(SRC, INDEX + 2)),
        ("indptr", lambda: ts.segment_csr(SRC, INDPTR.flip(0))),
        ("indptr", lambda: ts.gather_csr(SRC[:3], INDPTR + 1, torch.zeros(4, 2))),
    ]:
        assert call().isnan().all()
        with pytest.raises(ValueError, match=f"{name} must .*an earlier call"):
            compat.synchronize()
    with pytest.raises(ValueError, match="but holds 2"):
        ts.scatter(INDEX, INDEX, dim_size=2)
