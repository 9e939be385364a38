"""Overlaps of rotated boxes, about the first box's centre and along the second's axes.

The first box's outline, clamped to the second box, encloses what they share. So the area is a sum
over four edges, with no list of corners and no special case for edges that coincide. In the
mode "iou_3d", a box is (x, y, z, dx, dy, dz, yaw).
"""

import triton
import triton.language as tl


@triton.jit
def _box(boxes, row, live, MODE: tl.constexpr):
    """Return a box's centre, half of each side, its angle, and whether all are finite."""
    length, w_at = 7 if MODE == "iou_3d" else 5, 3 if MODE == "iou_3d" else 2
    box = boxes + length * row
    x, y, angle = (
        tl.load(box, live, 0),
        tl.load(box + 1, live, 0),
        tl.load(box + length - 1, live, 0),
    )
    w, h = tl.load(box + w_at, live, 0), tl.load(box + w_at + 1, live, 0)
    finite = x * 0 + y * 0 + w * 0 + h * 0 + angle * 0 == 0
    return x, y, tl.maximum(w, 0.0) * 0.5, tl.maximum(h, 0.0) * 0.5, angle, finite


@triton.jit
def _may_meet(boxes, i, i_live, j, j_live):
    """Tell whether the circles around two boxes meet, with room for rounding."""
    ax, ay, aw, ah, _, _ = _box(boxes, i, i_live, "iou")
    bx, by, bw, bh, _, _ = _box(boxes, j, j_live, "iou")
    reach = tl.sqrt(aw * aw + ah * ah) * 1.001 + tl.sqrt(bw * bw + bh * bh) * 1.001
    return (bx - ax) * (bx - ax) + (by - ay) * (by - ay) <= reach * reach


@triton.jit
def _clamp(value, low, high):
    return tl.minimum(tl.maximum(value, low), high)


@triton.jit
def _crossings(start, step, low, high):
    """Return the shares of an edge at which it enters and leaves a band."""
    one, other = (low - start) / step, (high - start) / step
    enters = tl.where(step == 0, tl.where(start < low, 1.0, 0.0), tl.minimum(one, other))
    leaves = tl.where(step == 0, tl.where(start > high, 0.0, 1.0), tl.maximum(one, other))
    return _clamp(enters, 0.0, 1.0), _clamp(leaves, 0.0, 1.0)


@triton.jit
def _beside(step, enters, leaves, first, last):
    """Return the shares of an edge from `first` to `last` that lie below a band and above it."""
    before, after = _clamp(enters, first, last) - first, last - _clamp(leaves, first, last)
    return tl.where(step < 0, after, before), tl.where(step < 0, before, after)


@triton.jit
def _share_of_minimum(own, other):
    """Return the slope of a minimum with respect to `own`, which torch splits on a tie."""
    return tl.where(own < other, 1.0, tl.where(own == other, 0.5, 0.0))


@triton.jit
def _heights(first, i, i_live, second, j, j_live, SIDE: tl.constexpr):
    """Return two 3D boxes' shared height, each one's own, and the first's slopes in z and dz."""
    az, a_tall = tl.load(first + 7 * i + 2, i_live, 0), tl.load(first + 7 * i + 5, i_live, 0)
    bz, b_tall = tl.load(second + 7 * j + 2, j_live, 0), tl.load(second + 7 * j + 5, j_live, 0)
    rise, a, b = bz - az, a_tall * 0.5, b_tall * 0.5
    height = tl.maximum(tl.minimum(a, rise + b) + tl.minimum(a, b - rise), 0.0)
    top, bottom = _share_of_minimum(a, rise + b), _share_of_minimum(a, b - rise)
    if SIDE == 1:
        top, bottom = 1 - top, 1 - bottom
    finite = az * 0 + a_tall * 0 + bz * 0 + b_tall * 0 == 0
    return height, a_tall, b_tall, finite, top - bottom, (top + bottom) * 0.5


@triton.jit
def _pair(first, i, i_live, second, j, j_live, MODE: tl.constexpr, SIDE: tl.constexpr):
    """Return the overlap and its derivatives for box `SIDE`, which the compiler drops if unused."""
    ax, ay, aw, ah, a_angle, a_finite = _box(first, i, i_live, MODE)
    bx, by, bw, bh, b_angle, b_finite = _box(second, j, j_live, MODE)
    b_cos, b_sin = tl.cos(b_angle), tl.sin(b_angle)
    cos, sin = tl.cos(a_angle - b_angle), tl.sin(a_angle - b_angle)
    cx, cy = (bx - ax) * b_cos + (by - ay) * b_sin, (by - ay) * b_cos - (bx - ax) * b_sin
    left, right = cx - bw, cx + bw
    origin = _clamp(0.0, left, right)  # Close to both boxes, so that little cancels.
    shared = tl.zeros(cx.shape, tl.float32)
    push_x, push_y, turn, grad_w, grad_h = shared, shared, shared, shared, shared
    for edge in tl.static_range(4):
        u, v = aw if edge % 3 == 0 else -aw, ah if edge < 2 else -ah
        next_u, next_v = aw if edge >= 2 else -aw, ah if edge % 3 == 0 else -ah
        x, y = u * cos - v * sin, u * sin + v * cos
        dx, dy = next_u * cos - next_v * sin - x, next_u * sin + next_v * cos - y
        x_in, x_out = _crossings(x, dx, left, right)
        y_in, y_out = _crossings(y, dy, cy - bh, cy + bh)
        to_left, to_right = _beside(dx, x_in, x_out, y_in, y_out)
        begins, ends = _clamp(x_in, y_in, y_out), _clamp(x_out, y_in, y_out)
        inside, middle = ends - begins, (begins + ends) * 0.5
        x, y = x + middle * dx, y + middle * dy
        beside = to_left * (left - origin) + to_right * (right - origin)
        shared += dy * (beside + inside * (x - origin))
        # A side adds its length within the other box, times the outward speed of its middle.
        push_x += inside * dy
        push_y -= inside * dx
        if SIDE == 0:
            turn -= inside * (x * dx + y * dy)
            if edge % 2 == 0:
                grad_h += inside * aw
            else:
                grad_w += inside * ah
        else:
            turn += inside * ((x - cx) * dx + (y - cy) * dy)
            below, above = _beside(dy, y_in, y_out, x_in, x_out)
            grad_w += dy * (to_right - to_left) * 0.5
            grad_h -= dx * (above - below) * 0.5

    # Boxes that an axis separates share exactly nothing, whatever rounding leaves of the sum.
    along, across = tl.abs(cos), tl.abs(sin)
    meet = (tl.abs(cx) < bw + aw * along + ah * across) & (
        tl.abs(cy) < bh + aw * across + ah * along
    )
    meet &= tl.abs(cx * cos + cy * sin) < aw + bw * along + bh * across
    meet &= tl.abs(cy * cos - cx * sin) < ah + bw * across + bh * along
    a_area, b_area, finite = 4 * aw * ah, 4 * bw * bh, a_finite & b_finite
    a_size, b_size, area = a_area, b_area, shared
    height, own_height, grad_z, grad_dz = 1.0, 1.0, 0.0, 0.0
    if MODE == "iou_3d":
        height, a_tall, b_tall, upright, grad_z, grad_dz = _heights(
            first, i, i_live, second, j, j_live, SIDE
        )
        a_size, b_size, shared = a_area * a_tall, b_area * b_tall, area * height
        own_height = b_tall if SIDE else a_tall
        finite &= upright
    shared = tl.minimum(shared, tl.minimum(a_size, b_size))
    meet &= finite & (shared > 0)
    OF_UNION: tl.constexpr = MODE == "iou" or MODE == "iou_3d"
    if OF_UNION:
        whole = a_size + b_size - shared
    elif MODE == "iof":
        whole = a_size + tl.zeros(cx.shape, tl.float32)
    else:
        whole = tl.full(cx.shape, 1.0, tl.float32)
    ratio = tl.div_rn(shared, whole)
    grad_shared = (1 + ratio) / whole if OF_UNION else 1 / whole
    grad_area, grad_height = grad_shared * height, grad_shared * area
    grad_w, grad_h, grad_z, grad_dz = (
        grad_w * grad_area,
        grad_h * grad_area,
        grad_z * grad_height,
        grad_dz * grad_height,
    )
    if OF_UNION or (MODE == "iof" and SIDE == 0):
        grad_w -= 2 * (bh if SIDE else ah) * own_height * ratio / whole
        grad_h -= 2 * (bw if SIDE else aw) * own_height * ratio / whole
        grad_dz -= (b_area if SIDE else a_area) * ratio / whole
    grad_push = -grad_area if SIDE else grad_area
    grad_x, grad_y = push_x * b_cos - push_y * b_sin, push_x * b_sin + push_y * b_cos
    overlap = tl.where(finite, tl.where(meet, ratio, 0.0), float("nan"))
    return (
        overlap,
        meet,
        grad_x * grad_push,
        grad_y * grad_push,
        grad_z,
        grad_w,
        grad_h,
        grad_dz,
        turn * grad_area,
    )


@triton.jit
def _pair_overlap(first, i, i_live, second, j, j_live, MODE: tl.constexpr):
    return _pair(first, i, i_live, second, j, j_live, MODE, 0)[0]


@triton.jit(do_not_specialize=["pairs", "columns"])
def forward(
    first,
    second,
    overlaps,
    pairs,
    columns,
    MODE: tl.constexpr,
    ALIGNED: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Fill `overlaps`, a block of pairs for each program."""
    pair = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    live = pair < pairs
    i, j = pair if ALIGNED else pair // columns, pair if ALIGNED else pair % columns
    tl.store(overlaps + pair, _pair_overlap(first, i, live, second, j, live, MODE), live)


@triton.jit(do_not_specialize=["count", "others"])
def backward(
    first,
    second,
    grad_overlaps,
    grad_boxes,
    count,
    others,
    MODE: tl.constexpr,
    ALIGNED: tl.constexpr,
    SIDE: tl.constexpr,
    ROWS: tl.constexpr,
    GROUP: tl.constexpr,
):
    """Fill one set's gradient. A program sums over its own boxes' partners, with no atomics."""
    own = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    grad_x = tl.zeros((ROWS, GROUP), tl.float32)
    grad_y, grad_z, grad_w, grad_h, grad_dz, grad_angle = (
        grad_x,
        grad_x,
        grad_x,
        grad_x,
        grad_x,
        grad_x,
    )
    done = tl.zeros((), tl.int64)
    while done < others:
        other = done + tl.arange(0, GROUP)[None, :]
        live = (own < count) & (other < others)
        if ALIGNED:
            i, j, pair = own + other, own + other, own + other
        elif SIDE == 0:
            i, j, pair = own + 0 * other, other + 0 * own, own * others + other
        else:
            i, j, pair = other + 0 * own, own + 0 * other, other * count + own
        _, meet, x, y, z, w, h, dz, angle = _pair(first, i, live, second, j, live, MODE, SIDE)
        grad = tl.load(grad_overlaps + pair, live, 0)
        grad_x += tl.where(meet, grad * x, 0.0)
        grad_y += tl.where(meet, grad * y, 0.0)
        grad_z += tl.where(meet, grad * z, 0.0)
        grad_w += tl.where(meet, grad * w, 0.0)
        grad_h += tl.where(meet, grad * h, 0.0)
        grad_dz += tl.where(meet, grad * dz, 0.0)
        grad_angle += tl.where(meet, grad * angle, 0.0)
        done += GROUP
    length, w_at = 7 if MODE == "iou_3d" else 5, 3 if MODE == "iou_3d" else 2
    box = grad_boxes + length * own
    tl.store(box, tl.sum(grad_x, 1)[:, None], own < count)
    tl.store(box + 1, tl.sum(grad_y, 1)[:, None], own < count)
    tl.store(box + w_at, tl.sum(grad_w, 1)[:, None], own < count)
    tl.store(box + w_at + 1, tl.sum(grad_h, 1)[:, None], own < count)
    tl.store(box + length - 1, tl.sum(grad_angle, 1)[:, None], own < count)
    if MODE == "iou_3d":
        tl.store(box + 2, tl.sum(grad_z, 1)[:, None], own < count)
        tl.store(box + 5, tl.sum(grad_dz, 1)[:, None], own < count)
