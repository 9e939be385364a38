"""The manifest of MindSpeed, of which compat offers the rotary embedding."""

from compat.migration._libraries import Manifest

MANIFEST = Manifest(
    name="mindspeed",
    modules=["mindspeed.ops.npu_rotary_position_embedding"],
    ops={"rotary": "npu_rotary_position_embedding"},
)
