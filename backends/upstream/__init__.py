"""The installed originals, such as spconv and mmcv, with our row order and our corrections."""

from compat.backends import Backend
from compat.backends.upstream._libraries import probe

backend = Backend(
    "upstream",
    devices=["cuda", "npu"],
    forced_devices=["cpu"],
    probe=probe,
    priority=300,
    tested="spconv's, mmcv's and torch_scatter's CPU builds were run; their GPU and NPU calls, and "
    "the other libraries', were held to their signatures over stand-ins; never run on a GPU or an "
    "NPU",
)
