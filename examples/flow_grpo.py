"""Teaches a small flow model eight clusters, then uses GRPO to make it prefer the top three.

Run `python examples/flow_grpo.py`. It needs the [diffusers] extra.
"""

import argparse
import math
from pathlib import Path

import torch
from matplotlib.figure import Figure
from rich.progress import track
from torch import Tensor, nn

import compat
from compat.scheduler import FlowMatchSDEDiscreteScheduler

STEPS, GROUPS, GROUP_SIZE, CLIP = 10, 32, 16, 0.2
ANGLES = torch.arange(8) * math.pi / 4
CENTRES = 2 * torch.stack([ANGLES.cos(), ANGLES.sin()], 1)
WANTED = CENTRES[1:4]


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


def pretrain(model: Velocity, steps: int, device: torch.device) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for _ in track(range(steps), "flow matching", transient=True):
        data = (CENTRES[torch.randint(8, (512,))] + 0.1 * torch.randn(512, 2)).to(device)
        noise, sigma = torch.randn_like(data), torch.rand(512, device=device)
        velocity = model(data.lerp(noise, sigma[:, None]), sigma * 1000)
        optimizer.zero_grad()
        (velocity - (noise - data)).square().mean().backward()
        optimizer.step()


@torch.no_grad()
def generate(model: Velocity, scheduler: FlowMatchSDEDiscreteScheduler, x: Tensor) -> Tensor:
    """The loop of any diffusers pipeline. It knows nothing of training."""
    scheduler.set_timesteps(STEPS, x.device)
    for timestep in scheduler.timesteps:
        x = scheduler.step(model(x, timestep), timestep, x).prev_sample
    return x


def grpo(
    model: Velocity, scheduler: FlowMatchSDEDiscreteScheduler, rounds: int, device: torch.device
) -> list[float]:
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-4)
    history = []
    for _ in track(range(rounds), "GRPO", transient=True):
        # A group shares its first noise, as a group of images shares its prompt.
        start = torch.randn(GROUPS, 2, device=device).repeat_interleave(GROUP_SIZE, 0)
        with scheduler.record(noisy_only=True) as recording:
            rewards = reward(generate(model, scheduler, start)).view(GROUPS, GROUP_SIZE)
        rollout = recording.rollout()
        centred = rewards - rewards.mean(1, keepdim=True)
        advantage = (centred / (rewards.std(1, keepdim=True) + 0.05)).flatten()
        rows = torch.arange(len(rollout))
        for steps in torch.rand(rollout.shape).argsort(1).T:  # Each row in an order of its own.
            batch = rollout[rows, steps]
            replay = batch.replay(model(batch.latents, batch.timesteps))
            ratio = torch.exp(replay.log_prob - batch.log_probs)
            gain = torch.minimum(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
            optimizer.zero_grad()
            (-gain.mean()).backward()
            optimizer.step()
        history.append(rewards.mean().item())
    return history


def main(pretraining_steps: int, rounds: int, plot: Path) -> list[float]:
    torch.manual_seed(0)
    device = compat.device()
    model = Velocity().to(device)
    scheduler = FlowMatchSDEDiscreteScheduler(noise_level=0.7, sde_window=(0, STEPS - 2))
    start = torch.randn(2000, 2, device=device)
    pretrain(model, pretraining_steps, device)
    before = generate(model, scheduler, start).cpu()
    history = grpo(model, scheduler, rounds, device)
    after = generate(model, scheduler, start).cpu()
    print(f"Mean reward: {reward(before).mean():.2f} before GRPO, {reward(after).mean():.2f} after")

    figure = Figure(figsize=(12, 4), layout="constrained")
    curve, *panels = figure.subplots(1, 3)
    curve.plot(history)
    curve.set(xlabel="round", ylabel="mean reward", ylim=(0, 1.05), title="GRPO")
    for axes, samples, title in zip(panels, (before, after), ("before", "after"), strict=True):
        axes.scatter(*samples.T, s=3, c=reward(samples), vmin=0, vmax=1)
        axes.scatter(*WANTED.T, marker="x", color="red", label="rewarded")
        axes.set(xlim=(-3, 3), ylim=(-3, 3), aspect="equal", title=f"Samples {title}")
        axes.legend(loc="lower right")
    figure.savefig(plot)
    print(f"Drew {plot}")
    return history


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train a small flow model with GRPO.")
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--plot", type=Path, default=Path("flow_grpo.png"))
    arguments = parser.parse_args()
    if arguments.rounds < 1 or not arguments.plot.parent.is_dir():
        parser.error("--rounds must be at least 1, and --plot must be in a folder that exists")
    main(3000, arguments.rounds, arguments.plot)
