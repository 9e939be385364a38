"""Inputs and comparisons for the tests of point ops."""

import torch


def lattice(points):
    """Whole coordinates, so that distances tie and fall on a ball's edges."""
    return torch.randint(4, (2, points, 3)).float()


def squares(centres, points):
    return (centres[:, :, None] - points[:, None]).square().sum(3)


def on_a_line(*places):
    return torch.tensor([[[place, 0.0, 0.0] for place in places]])


def leaf(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def assert_same_with_gradients(actual, expected, *leaves):
    torch.testing.assert_close(actual, expected)
    grad = torch.randn_like(expected)
    wanted = torch.autograd.grad(expected, leaves, grad, retain_graph=True)
    torch.testing.assert_close(torch.autograd.grad(actual, leaves, grad, retain_graph=True), wanted)


def furthest_by_thread(cloud, count, threads):
    """Each thread finds its best, and then the lower half of them takes on the upper half."""
    chosen, gaps = [0], [1e10] * len(cloud)
    while len(chosen) < count:
        gaps = list(map(min, gaps, (cloud - cloud[chosen[-1]]).square().sum(1).tolist()))
        best = [(-1, 0)] * threads
        for point, gap in enumerate(gaps):
            if gap > best[point % threads][0]:
                best[point % threads] = gap, point
        while half := len(best) // 2:
            pairs = zip(best[:half], best[half:], strict=True)
            best = [upper if upper[0] > lower[0] else lower for lower, upper in pairs]
        chosen.append(best[0][1])
    return chosen[:count]
