"""What CANN's host code checks of an attention call, and how it lays the call out."""

from contextlib import contextmanager
from itertools import pairwise
from typing import NamedTuple

from ... import simulator
from ..._device.memory import Allocation
from ..dtypes import FLOATS
from ..kernel import require

NO_BOUND = 2**31 - 1
GIVEN_MASK, WHOLE_MASK, TOP_LEFT, BOTTOM_RIGHT, BAND = range(5)
LANES = 8  # Each row's maximum and sum fill a block of 32 bytes.


class Sequence(NamedTuple):
    """The rows of a packed sequence, or of all the sequences of a batch."""

    queries: range
    keys: range


class Tiling:
    def __init__(self, query, key, value, heads, layout, query_ends, key_ends, softmax_layout):
        if layout not in ("BSND", "BNSD", "TND") or softmax_layout:
            raise NotImplementedError(f"the stand-in has no layout {layout} {softmax_layout}")
        require(simulator.is_a2_or_later(), f"{simulator.chip_name()} has no fused attention")
        self.inputs, self.layout, self.is_packed = (query, key, value), layout, layout == "TND"
        require(query.dtype in FLOATS, f"the query is {query.dtype}")
        require(query.dtype == key.dtype == value.dtype, "the inputs differ in dtype")
        require(query.dim() == key.dim() == value.dim() == len(layout), f"the axes of {layout}")
        q, k, v = map(self.by_heads, self.inputs)
        self.batch, self.heads, rows, depth = q.shape
        require(q.numel() and k.numel() and v.numel(), "an empty tensor")
        require(len(q) == len(k) <= 2**21 and k.shape[:3] == v.shape[:3], "the keys' shape")
        require(heads == self.heads <= 256 and heads % k.shape[1] == 0, f"{heads} heads")
        require(v.shape[3] <= k.shape[3] == depth, "the values are deeper than the keys")
        require(depth <= (512 if self.is_packed else 768), f"a depth of {depth}")
        require(max(rows, k.shape[2]) <= 2**20, "over 2^20 tokens")
        if self.is_packed:
            # Only the other layouts are transposed when their rows are too far apart.
            require(heads * depth < 2**16, "a packed token of 2^16 values")
            self.sequences = _packed(query_ends, key_ends, rows, k.shape[2])
            self.statistics_shape = rows, heads, LANES
        else:
            self.sequences = [Sequence(range(rows), range(k.shape[2]))]
            self.statistics_shape = self.batch, heads, rows, LANES
        self.lengths = [(len(queries), len(keys)) for queries, keys in self.sequences]
        self.longest = tuple(map(max, zip(*self.lengths, strict=True)))
        self.scores = self.batch * heads * sum(queries * keys for queries, keys in self.lengths)

    def by_heads(self, x):
        """A view `[batch, heads, tokens, depth]`."""
        if self.layout == "BNSD":
            return x
        return (x[None] if self.is_packed else x).transpose(1, 2)

    def statistics_of(self, x, sequence):
        """A view `[batch, heads, queries, 8]`. Packed, each sequence has its heads outermost."""
        if not self.is_packed:
            return x
        return x[sequence.queries.start : sequence.queries.stop].view(1, self.heads, -1, LANES)

    def take_options(self, pse, mask, mode, before, after, scale, keep_prob):
        if mode > BAND or (self.is_packed and pse is not None):
            raise NotImplementedError("the stand-in has no prefix, ring or packed bias")
        require(0 < keep_prob <= 1, f"keep_prob is {keep_prob}")
        self.pse, self.mask, self.scale, self.keep_prob = pse, mask, scale, keep_prob
        self.mode = WHOLE_MASK if mask is None else mode  # Without a mask the mode is ignored.
        self.before, self.after = before, after
        self.is_compressed = self.mode in (TOP_LEFT, BOTTOM_RIGHT, BAND)
        if pse is not None:
            require(pse.dtype == self.inputs[0].dtype, f"pse is {pse.dtype}")
            self._require_pse([1, self.batch], [1, self.longest[0]])
        if mask is None:
            return
        require(mask.dtype.itemsize == 1, f"the mask is {mask.dtype}")
        shapes = [(2048, 2048) if self.is_compressed else self.longest]
        if not (self.is_compressed or self.is_packed):
            outer = (1, 1), (self.batch, 1), (self.batch, self.heads)
            shapes += [(*sizes, *self.longest) for sizes in outer]
        require(mask.shape in shapes, f"a mask of {mask.shape} in mode {mode}")

    def _require_pse(self, batches, rows):
        shapes = [(batch, self.heads, row, self.longest[1]) for batch in batches for row in rows]
        require(self.pse.shape in shapes, f"a pse of {self.pse.shape}")

    def band(self, queries, keys):
        """How many keys before and after its own number a query may see, or is given to visit."""
        if self.mode == WHOLE_MASK:
            return NO_BOUND, NO_BOUND
        if self.mode == GIVEN_MASK:
            return self.before, self.after
        if self.mode == BAND:
            return self.before + queries - keys, self.after + keys - queries
        return NO_BOUND, 0 if self.mode == TOP_LEFT else keys - queries

    def foresees_hidden_rows(self):
        queries, keys = self.longest
        before, after = self.band(queries, keys)
        return not self.is_packed and (before < queries - keys or after < 0)

    def check_forward(self):
        for queries, keys in self.lengths:
            before, after = self.band(queries, keys)
            if not self.is_packed:
                require(-after < queries and -before < keys and before + after >= 0, "no score")
            elif (queries and keys) or self.mode == BOTTOM_RIGHT:
                require(after >= 0 and before >= queries - keys, "a packed query sees no key")

    def check_backward(self, numels):
        if self.pse is not None and self.pse.shape[2] != self.longest[0]:
            self._require_pse([self.batch], [1])
        if self.mode in (GIVEN_MASK, BAND):
            least = 1 if self.is_packed else 0
            require(self.before + self.after >= least, "backward's band is too narrow")
        if self.keep_prob < 1 and not simulator.is_950():
            require(numels >= self.scores, "dropout's mask is too short")

    @contextmanager
    def workspace(self, *others, sums=()):
        """Counts the device memory that a call takes beside its results."""
        given = [x for x in (*self.inputs, self.pse, self.mask, *others) if x is not None]
        size = sum(x.numel() * x.itemsize for x in given if not x.is_contiguous())
        size += sum(x.nbytes for x in sums)
        if self.keep_prob < 1 and not simulator.is_950():
            size += self.scores // 8 + (self.scores if self.unpacks_dropout() else 0)
        taken = Allocation(_Bytes(size))
        yield
        del taken

    def unpacks_dropout(self):
        """Whether the mask's bits become bytes first."""
        return self.longest[1] % 8 != 0 or len(self.sequences) > 1


class _Bytes(int):
    def nbytes(self):
        return self


def _packed(query_ends, key_ends, queries, keys):
    require(query_ends and key_ends and len(query_ends) == len(key_ends), "the lists of lengths")
    require(len(query_ends) <= 1024, "over 1,024 packed sequences")
    require(query_ends[-1] <= queries and key_ends[-1] <= keys, "the lengths pass the tokens")
    spans = [[range(*pair) for pair in pairwise([0, *ends])] for ends in (query_ends, key_ends)]
    return [Sequence(*pair) for pair in zip(*spans, strict=True)]
