"""Trains a small network in FP8 with accelerate, and resumes from its middle.

It knows nothing of compat, and prints what it saw as JSON.
"""

import json

import torch
from accelerate import Accelerator
from accelerate.utils import TERecipeKwargs
from torch import nn

accelerator = Accelerator(mixed_precision="fp8", kwargs_handlers=[TERecipeKwargs()])
data = torch.Generator().manual_seed(accelerator.process_index)
batches = (40 * torch.randn(6, 24, 32, generator=data)).to(accelerator.device)


def prepared(seed):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(32, 64), nn.LayerNorm(64), nn.GELU(), nn.Linear(64, 32))
    accelerator.free_memory()
    return accelerator.prepare(model, torch.optim.AdamW(model.parameters(), lr=0.02))


def train(model, optimizer, batches):
    for x in batches:
        loss = (model(x) - x / 40).square().mean()
        accelerator.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        yield loss.item()


model, optimizer = prepared(0)
losses = list(train(model, optimizer, batches[:3]))
accelerator.save_state("middle")
accelerator.wait_for_everyone()
losses += train(model, optimizer, batches[3:])

model, optimizer = prepared(1)
accelerator.load_state("middle")
resumed = list(train(model, optimizer, batches[3:]))
metas = [layer.fp8_meta for layer in model.modules() if getattr(layer, "fp8", False)]
report = {
    "device": accelerator.device.type,
    "precision": accelerator.mixed_precision,
    "losses": losses,
    "resumed": resumed,
    "margins": [meta["recipe"].margin for meta in metas],
    "input scale": metas[0]["scaling_fwd"].scale[0].item(),
    "amax": batches.abs().max().item(),
}
accelerator.print(json.dumps(report))
