"""The sigmoid focal loss, in logarithms, because 1 - sigmoid(x) rounds to 0 from x = 17."""

import triton
import triton.language as tl


@triton.jit
def _log_one_plus(small):
    """Return log(1 + small). The quotient undoes the rounding of the sum."""
    rounded = 1 + small
    return tl.where(rounded == 1, small, tl.log(rounded) * (small / (rounded - 1)))


@triton.jit
def _loss(logits, target, weight, size, classes, gamma, alpha, BLOCK: tl.constexpr):
    """Return this program's places in the logits, their losses and slopes, and which stray."""
    start = tl.program_id(0).to(tl.int64) * BLOCK
    place = start + tl.arange(0, BLOCK)
    live = place < size
    # From the start of the first row, each lane divides in 32 bits.
    along = (start % classes).to(tl.uint32) + tl.arange(0, BLOCK).to(tl.uint32)
    row_length = tl.full((), classes, tl.uint32)
    label = tl.load(target + start // classes + (along // row_length).to(tl.int64), live, 0)
    label = tl.where(label < 0, classes, label.to(tl.int64))
    hit = label == (along % row_length).to(tl.int64)
    x = tl.load(logits + place, live, 0).to(tl.float32)
    right = tl.where(hit, x, -x)
    odds = tl.exp(-tl.abs(right))
    tail, larger = _log_one_plus(odds), 1 / (1 + odds)
    surprise, log_wrong = tail + tl.maximum(-right, 0.0), -tail - tl.maximum(right, 0.0)
    factor = tl.where(hit, alpha, 1 - alpha) * tl.where(gamma > 0, tl.exp(gamma * log_wrong), 1.0)
    if weight is not None:
        factor *= tl.load(weight + label, live & (label < classes), 1).to(tl.float32)
    p_right = tl.where(right >= 0, larger, odds * larger)
    p_wrong = tl.where(right >= 0, odds * larger, larger)
    falls = factor * (p_wrong + tl.where(gamma > 0, gamma * p_right * surprise, 0.0))
    return place, factor * surprise, tl.where(hit, -falls, falls), label > classes


@triton.jit(do_not_specialize=["classes"])
def forward(
    logits,
    target,
    weight,
    losses,
    fault,
    size,
    classes,
    gamma,
    alpha,
    scale,
    SUMS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Fill `losses` for each logit, or with `SUMS` with each program's sum times `scale`."""
    place, loss, _, stray = _loss(logits, target, weight, size, classes, gamma, alpha, BLOCK)
    loss = tl.where(stray, float("nan"), loss)
    tl.store(fault, 1, tl.max(stray.to(tl.int32)) > 0)
    if SUMS:
        tl.store(losses + tl.program_id(0), tl.sum(tl.where(place < size, loss, 0.0)) * scale)
    else:
        tl.store(losses + place, loss, place < size)


@triton.jit(do_not_specialize=["classes"])
def backward(
    logits,
    target,
    weight,
    grad_losses,
    grad_logits,
    size,
    classes,
    gamma,
    alpha,
    scale,
    SUMS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Fill `grad_logits`, computing the slopes again from the logits."""
    place, _, slope, stray = _loss(logits, target, weight, size, classes, gamma, alpha, BLOCK)
    grad = tl.load(grad_losses) if SUMS else tl.load(grad_losses + place, place < size, 0)
    grad = tl.where(stray, 0.0, grad.to(tl.float32) * scale * slope)
    tl.store(grad_logits + place, grad, place < size)
