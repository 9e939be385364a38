"""Presses Ctrl-C in calls that would take minutes or hours, and prints how each of them ended."""

import json
import signal
import threading

import torch

import compat
from compat import ops, torch_cluster

BOXES = torch.tensor([0.0, 0, 4, 4]).repeat(500_000, 1)
SCORES = torch.ones(len(BOXES))
# No tree can tell which points of so many axes are far away.
FEATURES = torch.randn(100_000, 32)


def nms():
    ops.nms(BOXES, SCORES, 1.0)


def soft_nms():
    ops.soft_nms(BOXES[:200_000], SCORES[:200_000], sigma=1e9, method="gaussian")


def knn():
    torch_cluster.knn(FEATURES, FEATURES, 4)


def sampling_whose_long_task_is_a_helpers():
    batch = (torch.arange(len(FEATURES)) >= 2_000).long()
    torch_cluster.fps(FEATURES, batch, ratio=1.0, random_start=False)


def sampling_from_a_table():
    ops.furthest_point_sample_with_dist(torch.ones(1, 4096, 4096), 2**24)


def backward_pass():
    leaf = torch.ones((), requires_grad=True)
    leaf.register_hook(lambda grad: knn())
    (2 * leaf).backward()


def short_call():
    return torch_cluster.knn(FEATURES[:500], FEATURES[:500], 4)


class Finger:
    """A timer's handler that presses Ctrl-C once it has run twice within one call of a kernel.

    The first time, it raises nothing and calls a kernel itself, and the long call must go on.
    """

    def __init__(self):
        self.place = None

    def __call__(self, number, frame):
        if not frame.f_globals["__name__"].startswith("compat.backends"):
            return
        signal.setitimer(signal.ITIMER_REAL, 0)
        if self.place == (frame, frame.f_lasti):
            signal.raise_signal(signal.SIGINT)
        self.place = frame, frame.f_lasti
        assert torch.equal(short_call(), EXPECTED)
        signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)


def ending(call):
    signal.signal(signal.SIGALRM, Finger())
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    try:
        call()
    except KeyboardInterrupt:
        return "interrupted" if torch.equal(short_call(), EXPECTED) else "corrupt"
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    return "finished"


# A job in the background starts with the signal ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
torch.set_num_threads(2)
with compat.use_backend("cpu"):
    EXPECTED = short_call()
    calls = [soft_nms, sampling_whose_long_task_is_a_helpers, sampling_from_a_table, backward_pass]
    endings = {call.__name__: ending(call) for call in calls}
    other = threading.Thread(target=nms, daemon=True)
    other.start()
    endings["nms"] = ending(nms)
print(json.dumps({"endings": endings, "other_thread_goes_on": other.is_alive()}))
