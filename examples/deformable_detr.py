"""Trains a small Deformable DETR to find coloured boxes on each backend, and plots the losses.

python examples/deformable_detr.py [--steps 300] [--plot deformable_detr.png]
"""

import argparse
import itertools
import time
from pathlib import Path

import torch
from matplotlib.figure import Figure
from rich.progress import track
from torch import Tensor, nn

import compat
from compat.dispatch import backends
from compat.mmcv.ops import MultiScaleDeformableAttention

SIDE, COLOURS, OBJECTS, QUERIES, WIDTH = 32, 3, 2, 4, 64
LEVELS = [(8, 8), (4, 4)]


def pixel_centres(height: int, width: int) -> Tensor:
    rows, columns = (torch.arange(height) + 0.5) / height, (torch.arange(width) + 0.5) / width
    return torch.cartesian_prod(rows, columns).flip(1)


def make_batch(size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Noisy images, with each object's box (cx, cy, w, h) and colour."""
    low, span = torch.tensor([0.2, 0.2, 0.15, 0.15]), torch.tensor([0.6, 0.6, 0.25, 0.25])
    boxes = low + span * torch.rand(size, OBJECTS, 4)
    colours = torch.rand(size, COLOURS).argsort(1)[:, :OBJECTS]
    distance = (pixel_centres(SIDE, SIDE) - boxes[:, :, None, :2]).abs()
    covered = (distance < boxes[:, :, None, 2:] / 2).all(3).float()
    images = torch.eye(COLOURS)[colours].mT @ covered
    return (images + 0.1 * torch.randn_like(images)).unflatten(2, (SIDE, SIDE)), boxes, colours


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention = MultiScaleDeformableAttention(
            WIDTH, num_heads=4, num_levels=len(LEVELS), dropout=0.0, batch_first=True
        )
        self.norm = nn.LayerNorm(WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, WIDTH))

    def forward(self, query: Tensor, memory: Tensor, points: Tensor) -> Tensor:
        query = self.attention(
            query,
            value=memory,
            reference_points=points[:, :, None],
            spatial_shapes=torch.tensor(LEVELS, device=query.device),
        )
        return query + self.mlp(self.norm(query))


class Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            nn.Sequential(nn.Conv2d(channels, WIDTH, step, step), nn.GroupNorm(4, WIDTH), nn.GELU())
            for channels, step in ((COLOURS, 4), (WIDTH, 2))
        )
        self.centres = nn.Buffer(torch.cat([pixel_centres(*level) for level in LEVELS])[None])
        self.position = nn.Linear(2, WIDTH)
        self.encoder = Layer()
        self.decoders = nn.ModuleList([Layer(), Layer()])
        self.queries = nn.Parameter(torch.randn(1, QUERIES, WIDTH))
        self.anchors = nn.Parameter(torch.randn(1, QUERIES, 4) / 4)
        self.move_box = nn.Linear(WIDTH, 4)
        self.classify = nn.Linear(WIDTH, COLOURS + 1)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        levels = []
        for stage in self.stages:
            images = stage(images)
            levels.append(images.flatten(2).transpose(1, 2))
        memory = torch.cat(levels, 1) + self.position(4 * self.centres - 2)
        memory = self.encoder(memory, memory, self.centres)
        query, boxes = self.queries.expand(memory.shape[0], -1, -1), self.anchors
        for decoder in self.decoders:
            query = decoder(query, memory, boxes.sigmoid())
            boxes = boxes + self.move_box(query)
        return boxes.sigmoid(), self.classify(query)


def matched_loss(found: Tensor, logits: Tensor, boxes: Tensor, colours: Tensor) -> Tensor:
    """The loss of the best way to give each object a query. The others should find nothing."""
    surprise = -logits.log_softmax(2)
    nothing = surprise[..., COLOURS]
    cost = (
        5 * (found[:, :, None] - boxes[:, None]).abs().sum(3)
        + surprise.gather(2, colours[:, None].expand(-1, QUERIES, -1))
        - nothing[..., None]
    )
    ways = torch.tensor(list(itertools.permutations(range(QUERIES), OBJECTS)))
    return (cost[:, ways, torch.arange(OBJECTS)].sum(2).amin(1) + nothing.sum(1)).mean()


def train(backend: str, device: torch.device, steps: int) -> list[float]:
    torch.manual_seed(0)
    model = Detector().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    losses = []
    with compat.use_backend(backend):
        for _ in track(range(steps), backend, transient=True):
            images, boxes, colours = (tensor.to(device) for tensor in make_batch(16))
            loss = matched_loss(*model(images), boxes, colours)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    return losses


def main(steps: int, plot: Path) -> dict[str, list[float]]:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    curves: dict[str, list[float]] = {}
    for name, backend in backends().items():
        device = compat.device() if backend.serves(compat.device().type) else torch.device("cpu")
        if backend.available and backend.serves(device.type):
            start = time.perf_counter()
            curves[name] = losses = train(name, device, steps)
            seconds = time.perf_counter() - start
            print(f"{name}: loss {losses[0]:.3f} to {losses[-1]:.3f} in {seconds:.1f} s")
            axes.plot(losses, label=name, linewidth=3 / len(curves) ** 2)
    axes.set(xlabel="step", ylabel="loss", title="A small Deformable DETR, on each backend")
    axes.legend()
    figure.savefig(plot)
    print(f"Drew {plot}")
    return curves


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train a small Deformable DETR on each backend.")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--plot", type=Path, default=Path("deformable_detr.png"))
    arguments = parser.parse_args()
    if arguments.steps < 1 or not arguments.plot.parent.is_dir():
        parser.error("--steps must be at least 1, and --plot must be in a folder that exists")
    main(arguments.steps, arguments.plot)
