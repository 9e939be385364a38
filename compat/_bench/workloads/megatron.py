"""A step of Megatron-Core's GPT with the Transformer Engine spec, against its local spec.

Megatron needs `compat.install(device=...)`, which lasts for good, so it runs in another process.
"""

from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from multiprocessing import get_context

import torch

import compat
from compat._bench.cases import Contest, Options, Run
from compat._bench.workloads import Unavailable, _megatron_gpt
from compat._bench.workloads._megatron_gpt import Gpt

_MODELS = {
    "GPT-2's layers, with Megatron's default dropout": Gpt(),
    "GPT-2's layers, without dropout": Gpt(dropout=0.0),
    "Llama's layers": Gpt(dropout=0.0, llama=True),
}


def bench(options: Options) -> Iterator[Contest]:
    """Yield a contest of the two specs for each model."""
    if find_spec("megatron") is None or find_spec("megatron.core") is None:
        raise Unavailable("megatron-core is not installed")
    with ProcessPoolExecutor(1, get_context("spawn")) as worker:
        if reason := worker.submit(_megatron_gpt.start, compat.device().type).result():
            raise Unavailable(reason)

        def step(model: Gpt) -> Run:
            return lambda: worker.submit(
                _megatron_gpt.step, model, torch.get_num_threads()
            ).result()

        for name, model in _MODELS.items():
            title = (
                f"Megatron, {name}: {model.layers} of width {model.width}, "
                f"{model.tokens:,} tokens, float32, forward and backward"
            )
            peers = {"Megatron's local spec": step(model._replace(local=True))}
            yield Contest(title, step(model), peers, threads=1)
