"""MindSpeed's fused rotary embedding, on any device."""

from compat.mindspeed import ops

__all__ = ["ops"]
