"""A dataset that a spawned worker can import, which it cannot do with a test module."""

import torch
from networks import NETWORKS

import compat


class Passes:
    """Each item is one network's forward pass, large enough to be cut among threads."""

    names = ("sparse", "detection", "attention", "transformer-mx")

    def __len__(self):
        return len(self.names)

    def __getitem__(self, index):
        example = NETWORKS[self.names[index]]
        torch.manual_seed(index)
        module, inputs = example.module(), example.draw(80)
        with compat.trace() as trace, torch.no_grad(), example.precision():
            outputs = example.forward(module, *inputs)
        return outputs, sorted({call.backend for call in trace.calls})
