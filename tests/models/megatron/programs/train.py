"""Runs the named groups or scenarios one after another, and writes each one's steps or error.

A scenario with its own initialization gives the first values of its weights instead.

train.py FOLDER NAME...
"""

import json
import os
import sys
import time
import traceback
from datetime import timedelta
from pathlib import Path

# Saving a checkpoint spawns a process, which loads this file again and needs none of these.
if __name__ == "__main__":
    import torch
    import torch.distributed as dist
    from gpt import STEPS, Run
    from scenarios import GROUPS, RESUMED, SCENARIOS


def steps_of(name, folder):
    run = Run(SCENARIOS[name])
    if run.scenario.own_initialization:
        return {name: each.flatten()[:4].tolist() for name, each in run.gpt.named_parameters()}
    if name not in RESUMED:
        return run.train()
    before = run.train(STEPS // 2)
    run.save(folder / name)
    run = Run(SCENARIOS[RESUMED[name]])
    run.load(folder / name)
    return before + run.train(STEPS - STEPS // 2)


def main(folder, *names):
    folder, rank = Path(folder), int(os.environ.get("RANK", 0))
    torch.cuda.set_device(rank)
    dist.init_process_group(
        "nccl",
        init_method=(folder / "ranks").as_uri(),
        rank=rank,
        world_size=int(os.environ.get("WORLD_SIZE", 1)),
        timeout=timedelta(seconds=180),
    )
    # Megatron gives its small functions to `torch.compile`, which would take longer than the rest.
    torch.compiler.set_stance(os.environ.get("COMPILER_STANCE", "force_eager"))
    results = {}
    for name in [each for given in names for each in GROUPS.get(given, [given])]:
        start = time.process_time()
        try:
            results[name] = steps_of(name, folder)
        except Exception:
            results[name] = traceback.format_exc()
        print(f"{name} took {time.process_time() - start:.1f} s: {results[name]}", flush=True)
    (folder / f"{rank}.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
