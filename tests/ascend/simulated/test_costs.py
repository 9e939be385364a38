"""Calls, waits and memory of the plain-torch kernels, as docs/plain-torch.md gives them."""

import torch
from costs import measure


def test_the_counts_of_a_known_program():
    one_mib = torch.ones(2**18, device="npu", requires_grad=True)

    def program(x):
        kept = x.exp()  # Backward needs this, and not the sum below.
        result = (kept + 1).view(2, -1) * 2
        return result, result[0, 0].item()

    costs = measure(program, one_mib)
    assert (costs.calls, costs.waits, costs.uploads) == (4, 1, 0)
    assert (costs.peak, costs.held) == (3, 1)
    assert measure(program, one_mib, backward=True).calls == 6
