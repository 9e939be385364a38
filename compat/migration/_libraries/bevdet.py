"""The manifest of BEVDet's pooling extension, which its copies in other projects share."""

from compat.migration._libraries import Extension, Manifest

MANIFEST = Manifest(
    name="bevdet",
    extensions=[
        Extension("bev_pool_v2_ext", "compat._extensions.bevdet.bev_pool_v2_ext", "bev_pool_v2")
    ],
    ops={"frustum_pool": "bev_pool_v2_forward", "frustum_unpool": "bev_pool_v2_backward"},
)
