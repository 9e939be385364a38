"""What the CUDA kernels of Pointcept's ball queries give, one centre and one point at a time."""

import heapq
from itertools import accumulate

import numpy as np


def squares_in_own_sample(xyz, centres, sizes, centre_sizes):
    """Yield for each centre the (row, squared distance) of each point of its sample."""
    points = np.asarray(xyz, dtype=np.float64)
    ends = [0, *accumulate(sizes)]
    for centre, sample in zip(centres, np.repeat(range(len(sizes)), centre_sizes), strict=True):
        rows = range(ends[sample], ends[sample + 1])
        squares = np.square(points[rows] - np.asarray(centre)).sum(1)
        yield list(zip(rows, squares.tolist(), strict=True))


def in_shell(candidates, low, high):
    return [(row, d) for row, d in candidates if d <= 1e-5 or low * low <= d < high * high]


def popped_as_a_heap(found):
    """Pop the root again and again, as if the list were a heap with its largest first."""
    heap, popped = list(found), []
    while len(heap) > 1:
        popped.append(heap[0])
        heap[0], place = heap.pop(), 0
        while children := [n for n in (2 * place + 1, 2 * place + 2) if n < len(heap)]:
            child = max(children, key=lambda n: heap[n][1])
            if heap[place][1] > heap[child][1]:
                break
            heap[place], heap[child], place = heap[child], heap[place], child
    return heap + popped[::-1]


def spread_evenly(found, count):
    found = popped_as_a_heap(found)
    if len(found) <= count:
        return found
    step = np.float32(len(found)) / np.float32(count)
    return [found[int(step * np.float32(slot))] for slot in range(count)]


def nearest(candidates, count):
    return heapq.nsmallest(count, candidates, key=lambda each: each[1])


def padded(found, count):
    return (found + [(-1, 1e10)] * count)[:count]
