import pytest
import torch

from compat.mx_driving import fused_adamw_custom


@pytest.mark.parametrize("amsgrad", [False, True])
def test_against_torch(amsgrad):
    ours, states = torch.randn(11, requires_grad=True), torch.zeros(3, 11)
    theirs = ours.detach().clone().requires_grad_()
    optimizer = torch.optim.AdamW([theirs], 0.1, (0.8, 0.6), 1e-3, 0.2, amsgrad)
    for step in range(1, 5):
        theirs.grad = torch.randn(11) / step**2
        fused_adamw_custom(ours, theirs.grad, *states, 0.1, 0.8, 0.6, 0.2, 1e-3, step, amsgrad)
        optimizer.step()
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(states[1], optimizer.state[theirs]["exp_avg_sq"])
    assert states[2].any() == amsgrad


def test_bad_input_changes_nothing():
    tensors = torch.ones(5, 3)
    with pytest.raises(ValueError, match="step"):
        fused_adamw_custom(*tensors, 0.1, 0.8, 0.6, 0, 1e-3, 0, True)
    with pytest.raises(ValueError, match="max_exp_avg_sq"):
        fused_adamw_custom(*tensors[:4], torch.ones(2), 0.1, 0.8, 0.6, 0, 1e-3, 1, True)
    assert (tensors == 1).all()
