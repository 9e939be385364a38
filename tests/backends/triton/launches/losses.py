"""Calls that launch every kernel of the losses."""

import torch

from compat._ops.losses.focal import sigmoid_focal_loss


def work(learning, train):
    target = torch.zeros(1, dtype=torch.int64)
    train(sigmoid_focal_loss(learning(torch.half, 1, 80), target, 2, 0.25, None, "mean"))
    train(sigmoid_focal_loss(learning(torch.float, 1, 1), target, 0, 0.25, torch.ones(1), "none"))
