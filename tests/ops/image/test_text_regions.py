import numpy as np
import pytest
import torch

from compat.mmcv.ops.contour_expand import contour_expand
from compat.mmcv.ops.pixel_group import pixel_group

pytestmark = pytest.mark.usefixtures("backend")


def flood(labels, queue, admits):
    for y, x in queue:
        for pixel in [(y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1)]:
            inside = all(0 <= at < size for at, size in zip(pixel, labels.shape, strict=True))
            if inside and not labels[pixel] and admits(pixel, labels[y, x]):
                labels[pixel] = labels[y, x]
                queue.append(pixel)


def seeds_of(random):
    return (random.integers(-40, 5, (9, 11)).clip(0)).astype(np.int32)


@pytest.mark.verifies("contour_expand")
@pytest.mark.parametrize("seed", range(4))
def test_contour_expand_keeps_a_queues_order(seed):
    random = np.random.default_rng(seed)
    seeds = seeds_of(random)
    masks = random.random((9, 11)) < np.array([0.9, 0.6, 0.3, 0.1])[:, None, None]
    labels = np.where(np.bincount(seeds.ravel())[seeds] < 2, 0, seeds)
    flood(labels, list(np.argwhere(labels)), lambda pixel, _: masks[0][pixel])
    assert contour_expand(masks.astype(np.uint8), torch.tensor(seeds), 2, 4) == labels.tolist()


@pytest.mark.verifies("pixel_group")
@pytest.mark.parametrize("seed", range(4))
def test_pixel_group_keeps_a_queues_order(seed):
    random = np.random.default_rng(seed)
    seeds, score, vectors = seeds_of(random), random.random((9, 11)), random.random((9, 11, 2))
    mask, contour = random.random((2, 9, 11)) < 0.8
    labels = seeds.copy()

    def admits(pixel, label):
        return (
            mask[pixel] and np.linalg.norm(vectors[pixel] - vectors[seeds == label].mean(0)) < 0.6
        )

    flood(labels, list(np.argwhere(seeds * contour)), admits)
    regions = pixel_group(score, mask, vectors, seeds, contour, 6, 0.6)
    assert regions[0] == regions[5] == [0, 0]
    for label in range(1, 5):
        own = labels == label
        head = [score[own].sum() / max(own.sum(), 1), own.sum()]
        assert regions[label] == pytest.approx([*head, *np.argwhere(own)[:, ::-1].ravel()])


def test_empty_maps_give_empty_lists():
    none = np.zeros((0, 3), np.int32)
    assert contour_expand(none[None], none, 0, 0) == []
    assert pixel_group(none * 1.0, none, none[..., None] * 1.0, none, none, 0, 1.0) == []


def test_a_label_beyond_the_count_is_named():
    ones = np.ones((2, 2), np.int32)
    with pytest.raises(ValueError, match="internal_kernel_label"):
        contour_expand(ones[None], 3 * ones, 0, 2)
    with pytest.raises(ValueError, match="kernel_label"):
        pixel_group(ones * 1.0, ones, ones[..., None] * 1.0, ones, ones, 1, 1.0)
