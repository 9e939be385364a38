"""The sigmoid focal loss. It knows no background, and takes logarithms of rounded sigmoids."""

import torch
from torch_npu import simulator
from torch_npu._calls.kernel import gradients, on_device, require

from ..ops._checks import check_floats


def _loss(logit, target, weight, gamma, alpha):
    check_floats(logit, on_950=True)
    require(weight.numel() == 0, "weights are not simulated")
    classes, p = logit.shape[1], logit.sigmoid()
    require(classes <= 4760 or not simulator.is_950(), "a row overruns the buffer")
    hit = target[:, None] == 0 if classes == 1 else torch.nn.functional.one_hot(target, classes) > 0
    right = torch.where(hit, p, 1 - p)
    return torch.where(hit, -alpha, alpha - 1) * (1 - right).pow(gamma) * right.log()


@on_device
def sigmoid_focal_loss(logit, target, weight, output, gamma, alpha):
    output.copy_(_loss(logit.detach(), target, weight, gamma, alpha))


@on_device
def sigmoid_focal_loss_backward(logit, target, weight, grad, gamma, alpha):
    rest = target, weight, gamma, alpha
    grad.copy_(gradients(lambda x: _loss(x, *rest), [logit.detach()], torch.ones_like(logit))[0])
