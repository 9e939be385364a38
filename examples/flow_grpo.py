"""Teaches a small flow model eight clusters, then uses GRPO to make it prefer the top three.

As in MixGRPO, only a moving window of steps has noise and is trained on, and DPM-Solver++ finishes
each run in a few long steps. A KL term holds the model near the one that it started from, and so
keeps it from giving up one of the three.

Run `python examples/flow_grpo.py`, or `torchrun --nproc-per-node 2 examples/flow_grpo.py`. It needs
the [diffusers] extra.
"""

import argparse
import copy
import math
import os
from pathlib import Path
from typing import NamedTuple

import torch
import torch.distributed as dist
from matplotlib.figure import Figure
from rich.progress import track
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

import compat
from compat.scheduler import FlowMatchSDEDiscreteScheduler, Rollout

STEPS, TAIL_STEPS = 16, 4
WINDOW, LAST_START, ROUNDS_PER_START = 4, 6, 3
GROUPS, GROUP_SIZE = 32, 16
CLIP, KL_WEIGHT = 0.2, 0.6
ANGLES = torch.arange(8) * math.pi / 4
CENTRES = 2 * torch.stack([ANGLES.cos(), ANGLES.sin()], 1)
WANTED = CENTRES[1:4]
RANK = int(os.environ.get("RANK", 0))


class Round(NamedTuple):
    """One round of GRPO. The reward and the KL divergence are means over all ranks."""

    reward: float
    kl: float
    window_start: int


class Velocity(nn.Module):
    def __init__(self, width: int = 128) -> None:
        super().__init__()
        hidden = [layer for _ in range(2) for layer in (nn.Linear(width, width), nn.SiLU())]
        self.layers = nn.Sequential(nn.Linear(3, width), nn.SiLU(), *hidden, nn.Linear(width, 2))

    def forward(self, x: Tensor, timestep: Tensor) -> Tensor:
        return self.layers(torch.cat([x, timestep.expand(len(x))[:, None] / 250 - 2], 1))


def reward(x: Tensor) -> Tensor:
    """1 at a wanted cluster's centre, and falling to 0 away from it."""
    return torch.exp(-torch.cdist(x, WANTED.to(x.device)).amin(1).square())


def pretrain(model: nn.Module, steps: int, device: torch.device) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for _ in track(range(steps), "flow matching", transient=True, disable=RANK > 0):
        data = (CENTRES[torch.randint(8, (512,))] + 0.1 * torch.randn(512, 2)).to(device)
        noise, sigma = torch.randn_like(data), torch.rand(512, device=device)
        velocity = model(data.lerp(noise, sigma[:, None]), sigma * 1000)
        optimizer.zero_grad()
        (velocity - (noise - data)).square().mean().backward()
        optimizer.step()


@torch.no_grad()
def generate(model: nn.Module, scheduler: FlowMatchSDEDiscreteScheduler, x: Tensor) -> Tensor:
    """The loop of any diffusers pipeline. It knows nothing of training."""
    scheduler.set_timesteps(STEPS, x.device)
    for timestep in scheduler.timesteps:
        x = scheduler.step(model(x, timestep), timestep, x).prev_sample
    return x


def losses(
    model: nn.Module, reference: nn.Module, batch: Rollout, advantage: Tensor
) -> tuple[Tensor, Tensor]:
    """The clipped policy loss and the KL divergence, for one step of each row."""
    replay = batch.replay(model(batch.latents, batch.timesteps))
    ratio = torch.exp(replay.log_prob - batch.log_probs)
    gain = torch.minimum(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
    kl = replay.kl(batch.replay(reference(batch.latents, batch.timesteps)))
    return -gain.mean(), kl.mean()


def grpo(model: nn.Module, reference: nn.Module, rounds: int, device: torch.device) -> list[Round]:
    scheduler = FlowMatchSDEDiscreteScheduler(dpm_solver="after", tail_steps=TAIL_STEPS)
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-4)
    history = []
    for index in track(range(rounds), "GRPO", transient=True, disable=RANK > 0):
        start = index // ROUNDS_PER_START % (LAST_START + 1)
        scheduler.register_to_config(sde_window=(start, start + WINDOW))
        # A group shares its first noise, as a group of images shares its prompt.
        noise = torch.randn(GROUPS, 2, device=device).repeat_interleave(GROUP_SIZE, 0)
        with scheduler.record(noisy_only=True) as recording:
            rewards = reward(generate(model, scheduler, noise)).view(GROUPS, GROUP_SIZE)
        rollout = recording.rollout()
        centred = rewards - rewards.mean(1, keepdim=True)
        advantage = (centred / (rewards.std(1, keepdim=True) + 0.05)).flatten()
        rows, kls = torch.arange(len(rollout)), []
        for steps in torch.rand(rollout.shape).argsort(1).T:  # Each row in an order of its own.
            policy_loss, kl = losses(model, reference, rollout[rows, steps], advantage)
            optimizer.zero_grad()
            (policy_loss + KL_WEIGHT * kl).backward()
            optimizer.step()
            kls.append(kl.detach())
        means = torch.stack([rewards.mean(), torch.stack(kls).mean()])
        if dist.is_initialized():
            dist.all_reduce(means.div_(dist.get_world_size()))
        history.append(Round(*means.tolist(), window_start=start))
    return history


def draw(history: list[Round], before: Tensor, after: Tensor, plot: Path) -> None:
    figure = Figure(figsize=(13, 4.4), layout="constrained")
    panels = figure.subplot_mosaic(
        [[curve, "before", "after"] for curve in ("reward", "reward", "kl", "window")]
    )
    rewards, kls, starts = zip(*history, strict=True)
    panels["reward"].plot(rewards)
    panels["reward"].set(ylabel="mean reward", ylim=(0, 1.05), title="GRPO")
    panels["kl"].plot(kls)
    panels["kl"].set(ylabel="KL")
    panels["window"].bar(range(len(starts)), WINDOW, width=1, bottom=starts)
    panels["window"].set(xlabel="round", ylabel="noisy steps", ylim=(0, STEPS))
    for name in ("reward", "kl"):
        panels[name].sharex(panels["window"])
        panels[name].tick_params(labelbottom=False)
    for name, samples in (("before", before), ("after", after)):
        axes = panels[name]
        axes.scatter(*samples.T, s=3, c=reward(samples), vmin=0, vmax=1)
        axes.scatter(*WANTED.T, marker="x", color="red", label="rewarded")
        axes.set(xlim=(-3, 3), ylim=(-3, 3), aspect="equal", title=f"Samples {name}")
        axes.legend(loc="lower right")
    figure.savefig(plot)
    print(f"Drew {plot}")


def main(pretraining_steps: int, rounds: int, plot: Path) -> list[Round]:
    device = compat.device()
    if dist.is_torchelastic_launched():
        if device.type != "cpu":
            torch.get_device_module(device).set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group(dist.get_default_backend_for_device(device))
    torch.manual_seed(0)
    velocity, noise = Velocity().to(device), torch.randn(2000, 2).to(device)
    model = DistributedDataParallel(velocity) if dist.is_initialized() else velocity
    torch.manual_seed(1 + RANK)  # Each rank draws samples of its own.

    pretrain(model, pretraining_steps, device)
    reference = copy.deepcopy(velocity).requires_grad_(False)
    history = grpo(model, reference, rounds, device)

    # Without noise, as it would be deployed. Every rank has the same weights, and so this result.
    plain = FlowMatchSDEDiscreteScheduler(noise_level=0)
    before, after = (generate(each, plain, noise).cpu() for each in (reference, velocity))
    scores = f"{reward(before).mean():.6f} before GRPO, and {reward(after).mean():.6f} after"
    print(f"Rank {RANK} has a mean reward of {scores}\n", end="")  # One write, so lines stay whole.
    if RANK == 0:
        draw(history, before, after, plot)
    if dist.is_initialized():
        dist.destroy_process_group()
    return history


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train a small flow model with GRPO.")
    parser.add_argument("--pretraining-steps", type=int, default=3000)
    parser.add_argument("--rounds", type=int, default=60)
    parser.add_argument("--plot", type=Path, default=Path("flow_grpo.png"))
    arguments = parser.parse_args()
    if arguments.rounds < 1 or not arguments.plot.parent.is_dir():
        parser.error("--rounds must be at least 1, and --plot must be in a folder that exists")
    main(arguments.pretraining_steps, arguments.rounds, arguments.plot)
