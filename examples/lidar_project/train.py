"""Trains the detector on one scene that it makes up, on the GPU that it takes for granted."""

import argparse

import torch
from model import GRID, Detector, best_boxes, loss
from torch import Tensor


def scene() -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Scattered points and one solid block, and boxes of which the first two lie on the block."""
    occupied = torch.rand(1, *GRID) < 0.05
    occupied[0, :2, 4:8, 8:14] = True
    sites = occupied.nonzero().int()
    corners = torch.tensor([[8, 4], [7.5, 4.5], [0, 0], [1, 10], [9, 11]])
    rois = torch.cat([torch.zeros(5, 1), corners, corners + torch.tensor([6, 4])], 1)
    return sites[:, 1:] / torch.tensor(GRID), sites, rois, torch.arange(5) < 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10)
    steps = parser.parse_args().steps

    torch.manual_seed(0)
    features, sites, rois, holds_a_car = (tensor.cuda() for tensor in scene())
    weights = torch.Generator().manual_seed(0)
    detector = Detector().to("cuda:0")
    # Each device has its own random numbers, so the first weights are drawn on the host.
    for parameter in detector.parameters():
        parameter.data.copy_(0.1 * torch.randn(parameter.shape, generator=weights))
    for step in range(steps):
        value = loss(detector(features, sites, rois), holds_a_car)
        detector.zero_grad()
        value.backward()
        for parameter in detector.parameters():
            parameter.data.sub_(parameter.grad, alpha=0.5)
        print(f"step {step}: loss {value.item():.6f}")
    torch.cuda.synchronize()
    print("best box:", best_boxes(detector(features, sites, rois), rois)[0, :4].tolist())


if __name__ == "__main__":
    main()
