"""Every op, backend, dtype and sample in the registry, against the float64 reference."""

import dataclasses
from functools import partial
from unittest.mock import patch

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import compat
from compat._ops import all_ops
from compat._ops._parity_cases import all_cases
from compat.dispatch import Draw, backends
from compat.dispatch._checking.parity import Case, mismatches, run

OPS = all_ops()
CASES = all_cases(torch.device("cpu"), forced=True)


def over(cases):
    params = [pytest.param(case, case.backend, id=str(case)) for case in cases]
    return pytest.mark.parametrize(("case", "backend"), params, indirect=["backend"])


@pytest.fixture(autouse=True)
def _skip_what_a_gpu_backend_declines(request):
    case = getattr(request.node, "callspec", None) and request.node.callspec.params.get("case")
    if case and not backends()[case.backend].serves("cpu"):
        request.getfixturevalue("backend")
        with patch.object(case.op, "_run", side_effect=StopIteration):
            try:
                case.op.function(*case.op.samples[case.sample](Draw(case.dtype)))
            except compat.BackendError as error:
                pytest.skip(str(error))
            except StopIteration:
                pass


def runs_again(case):
    """Triton's interpreter is too slow to repeat every sample."""
    return case.backend != "triton" or case.sample == list(case.op.samples)[-1]


def is_plain_dtype(case):
    return case.dtype == torch.float32 or torch.float32 not in case.op.dtypes


@over(CASES)
def test_values_and_gradients_match_the_float64_reference(case, backend):
    with compat.trace() as trace:
        assert list(mismatches(case)) == []
    assert (case.op.name, backend) in {(call.op, call.backend) for call in trace.calls}


@over(case for case in CASES if case.backend != "reference" and runs_again(case))
def test_results_have_the_references_dtypes(case, backend):
    expected = run(dataclasses.replace(case, backend="reference"), like=case.backend)
    assert {name: value.dtype for name, value in run(case).items()} == {
        name: value.dtype for name, value in expected.items()
    }


@over(case for case in CASES if is_plain_dtype(case) and runs_again(case))
def test_inputs_are_left_unchanged(case, backend):
    make = case.op.samples[case.sample]
    args = make(Draw(case.dtype))
    case.op.function(*args)
    for used, fresh in zip(args, make(Draw(case.dtype)), strict=True):
        if isinstance(used, torch.Tensor):
            torch.testing.assert_close(used, fresh, rtol=0, atol=0, equal_nan=True)


@over(case for case in CASES if case.backend == "cpu" and is_plain_dtype(case))
def test_the_thread_count_changes_no_bit(case, backend):
    torch.set_num_threads(1)
    expected = run(case)
    for threads in (2, 5):
        torch.set_num_threads(threads)
        torch.testing.assert_close(run(case), expected, rtol=0, atol=0, equal_nan=True)


class LibraryCalls(TorchDispatchMode):
    """Keeps the first call of each of our `torch.library` ops, forward or backward."""

    def __init__(self):
        super().__init__()
        self.first = {}

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.namespace == "npu_compat":
            self.first.setdefault(function, args)
        return function(*args, **(kwargs or {}))


def finite_leaf(tensor, differentiable):
    return tensor.detach().nan_to_num().requires_grad_(differentiable and tensor.requires_grad)


def first_and_last_samples(cases):
    for case in cases:
        first, *_, last = case.op.samples
        if case.sample in (first, last):
            yield case


@over(first_and_last_samples(c for c in CASES if c.backend == "cpu" and is_plain_dtype(c)))
def test_library_ops_pass_opcheck(case, backend):
    with LibraryCalls() as calls:
        run(case)
    assert calls.first
    for function, args in calls.first.items():
        # An op with this suffix is a first derivative, and refuses a second.
        prepare = partial(finite_leaf, differentiable="_backward" not in function.name())
        torch.library.opcheck(function, tree_map_only(torch.Tensor, prepare, args))


def test_every_op_has_a_reference_kernel_and_every_kernel_an_op():
    assert set(backends()["reference"].kernels) == set(OPS)
    for backend in backends().values():
        assert set(backend.kernels) <= set(OPS)


@pytest.mark.parametrize("faulty", ["output 0", "gradient 0"])
def test_the_comparison_catches_an_error_of_one_part_in_ten_thousand(faulty, add_backend):
    def slightly_wrong(features, *others):
        scaled = features * 1.0001
        if faulty == "output 0":
            features = scaled.detach() + (features - features.detach())
        else:
            features = features.detach() + (scaled - scaled.detach())
        return backends()["reference"].kernels["sparse_avg_pool"].run(features, *others)

    add_backend("wrong").kernel("sparse_avg_pool")(slightly_wrong)
    (fault,) = mismatches(Case(OPS["sparse_avg_pool"], "tiling", "wrong", torch.float32))
    assert fault.startswith(faulty)
