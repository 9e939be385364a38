"""Attention by tiles of like sequences, with a backward that finds each tile's weights again."""

from compat.backends._shared.attention import tiled
from compat.backends.portable import backend

backend.kernel("attention")(tiled.attention)
backend.kernel("attention_backward")(tiled.attention_backward)
