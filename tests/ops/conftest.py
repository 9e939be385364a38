"""Holds a test that is marked as an op's test against an oracle to running that op."""

import pytest

import compat


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "verifies(*ops): compares those ops with an independent oracle, and runs them"
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    promised = {op for marker in item.iter_markers("verifies") for op in marker.args}
    if not promised:
        return (yield)
    with compat.trace() as trace:
        result = yield
    missing = promised - {call.op for call in trace.calls}
    assert not missing, f"the test is marked to verify {sorted(missing)}, which it never ran"
    return result
