"""The manifest of cumm, whose tensors spconv's voxel generators take."""

from compat.migration._libraries import Manifest

MANIFEST = Manifest(name="cumm", modules=["cumm"])
