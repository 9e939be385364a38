"""This module offers `AllReduce` at the path where Transformer Engine defines it."""

from compat.transformer_engine.pytorch.ops.basic._collectives import AllReduce

__all__ = ["AllReduce"]
