"""Fine-tunes pretrained SmolLM2 with accelerate, in bfloat16 and in FP8, on Python's own manual.

The arguments are the numbers of batches, of tokens in each, and of epochs. It knows nothing of
compat, and prints the losses and the number of layers that ran in FP8 as JSON.
"""

import json
import sys
from pydoc_data.topics import topics

import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from accelerate.utils import TERecipeKwargs
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
count, length, epochs = map(int, sys.argv[1:])
text = " ".join(topics["specialnames"].split())
tokens = AutoTokenizer.from_pretrained(NAME)(text, return_tensors="pt", verbose=False).input_ids


def fine_tune(precision, handlers):
    AcceleratorState._reset_state(reset_partial_state=True)
    accelerator = Accelerator(mixed_precision=precision, kwargs_handlers=handlers)
    accelerator.free_memory()
    model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32).train()
    # In FP8, accelerate unties the output layer from the embedding, so neither run trains them.
    optimizer = torch.optim.AdamW(model.model.layers.parameters(), lr=2e-5, fused=True)
    model, optimizer = accelerator.prepare(model, optimizer)
    model.lm_head.requires_grad_(False)
    model.model.embed_tokens.requires_grad_(False)
    losses = []
    for batch in tokens.to(accelerator.device).split(length, 1)[:count] * epochs:
        loss = model(input_ids=batch, labels=batch).loss
        accelerator.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(round(loss.item(), 3))
    in_fp8 = sum(getattr(layer, "fp8", False) for layer in model.modules())
    return {"losses": losses, "layers in FP8": in_fp8}


print(json.dumps({"bf16": fine_tune("bf16", []), "fp8": fine_tune("fp8", [TERecipeKwargs()])}))
