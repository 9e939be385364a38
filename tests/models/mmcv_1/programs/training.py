"""A small model in mmdet's style, mmcv's runner around it, and plain torch's answer."""

import logging
from types import SimpleNamespace

import numpy as np
import torch
from mmcv.engine import test as evaluation
from mmcv.parallel import DataContainer, collate
from mmcv.runner import EpochBasedRunner, auto_fp16, epoch_based_runner, get_dist_info
from torch import nn
from torch.utils.data import DataLoader, Dataset

# Both sleep for two seconds before each pass, for the sake of a loader's workers.
epoch_based_runner.time = evaluation.time = SimpleNamespace(sleep=lambda seconds: None)

SAMPLES, BATCH, RATE, MOMENTUM = 8, 4, 0.1, 0.9
IMAGES = torch.arange(SAMPLES * 6.0).view(SAMPLES, 1, 2, 3).sin()
# Each sample has its own number of them, so they are not stacked.
TARGETS = [torch.arange(1.0 + index % 3).cos() for index in range(SAMPLES)]


class Samples(Dataset):
    def __len__(self):
        return SAMPLES

    def __getitem__(self, index):
        return {
            "img": DataContainer(IMAGES[index], stack=True),
            "targets": DataContainer(TARGETS[index]),
            "metas": DataContainer({"index": index}, cpu_only=True),
            "scale": torch.tensor(1.0 + index / 8),
        }


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(6, 1)
        self.linear.weight.data, self.linear.bias.data = (
            torch.arange(6.0).cos()[None],
            torch.ones(1),
        )
        self.register_buffer("mark", torch.zeros(()))
        self.fp16_enabled, self.dtypes = False, set()

    @auto_fp16(apply_to=["img"])
    def forward(self, img, targets, metas, scale, return_loss=True):
        assert img.shape == (len(metas), 1, 2, 3)
        assert [each.dim() for each in [*targets, scale]] == [1] * (len(metas) + 1)
        assert {each.device for each in [img, *targets, scale]} == {self.mark.device}
        scores = self.linear(img.flatten(1))
        self.dtypes.add(scores.dtype)
        scores = scores.float()[:, 0] * scale
        if not return_loss:
            return [(meta["index"], each.item()) for meta, each in zip(metas, scores, strict=True)]
        return torch.stack([(s - t).square().mean() for s, t in zip(scores, targets, strict=True)])

    def train_step(self, data, optimizer):
        loss = self(**data).mean()
        return {"loss": loss, "log_vars": {"loss": loss.item()}, "num_samples": len(data["metas"])}

    val_step = train_step


def loader(batch=BATCH):
    """This rank's share of each batch."""
    rank, ranks = get_dist_info()
    each = batch // ranks
    return DataLoader(
        Samples(),
        each,
        sampler=range(rank, SAMPLES, ranks),
        collate_fn=lambda samples: collate(samples, each),
    )


def plain_batch(indices):
    return {
        "img": IMAGES[indices],
        "targets": [TARGETS[index] for index in indices],
        "metas": [{"index": index} for index in indices],
        "scale": 1 + torch.tensor(indices) / 8,
    }


def trained_plainly(epochs):
    model = Model()
    optimizer = torch.optim.SGD(model.parameters(), RATE, MOMENTUM)
    for start in [*range(0, SAMPLES, BATCH)] * epochs:
        optimizer.zero_grad()
        model(**plain_batch(list(range(start, start + BATCH)))).mean().backward()
        optimizer.step()
    return model


def train(wrapped, folder, epochs, optimizer_hook=None, resume_from=None):
    runner = EpochBasedRunner(
        wrapped,
        optimizer=torch.optim.SGD(wrapped.parameters(), RATE, MOMENTUM),
        work_dir=folder,
        logger=logging.getLogger("training"),
        meta={"hook_msgs": {"best_score": np.float64(0.5)}},  # As its EvalHook leaves it.
        max_epochs=epochs,
    )
    logs = {"interval": 1, "hooks": [{"type": "TextLoggerHook"}]}
    runner.register_training_hooks({"policy": "Fixed"}, optimizer_hook or {}, {"interval": 1}, logs)
    if resume_from:
        runner.resume(resume_from)
    runner.run([loader(), loader()], [("train", 1), ("val", 1)])
    return runner


def assert_trained(wrapped, epochs, **tolerances):
    actual, expected = (
        wrapped.module.linear.state_dict(),
        trained_plainly(epochs).linear.state_dict(),
    )
    torch.testing.assert_close(actual, expected, check_device=False, **tolerances)


def assert_predicted(results, epochs):
    expected = trained_plainly(epochs)(**plain_batch(list(range(SAMPLES))), return_loss=False)
    torch.testing.assert_close(torch.tensor(results), torch.tensor(expected))


def check_a_run(wrap, test, folder):
    """Train an epoch, resume in a new model for another, and predict."""
    assert_trained(train(wrap(Model()), folder, 1).model, 1)
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
    resumed = train(wrap(Model()), folder, 2, resume_from=f"{folder}/epoch_1.pth")
    assert (resumed.epoch, resumed.iter) == (2, 2 * SAMPLES // BATCH)
    assert_trained(resumed.model, 2)
    results = test(resumed.model, loader(get_dist_info()[1]))
    if get_dist_info()[0] == 0:
        assert_predicted(results, 2)
