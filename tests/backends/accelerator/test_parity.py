"""The generated parity suite, on the accelerator."""

import pytest

import compat
from compat._ops._parity_cases import all_cases
from compat.dispatch import backends
from compat.dispatch._checking.parity import mismatches
from compat.dispatch._policy import self_checking

CASES = [case for case in all_cases(compat.device()) if backends()[case.backend].available]


@pytest.mark.filterwarnings("ignore::compat.FallbackWarning")
@pytest.mark.parametrize("case", CASES, ids=str)
def test_values_and_gradients_match_the_float64_reference(case):
    try:
        with self_checking.override(False):
            assert list(mismatches(case)) == []
    except compat.BackendError as error:
        pytest.skip(str(error))
