"""The manifest of Sparse4D's compiled extension, which SparseDrive has too."""

from compat.migration._libraries import Extension, Manifest

_EXTENSION = "deformable_aggregation_ext"

MANIFEST = Manifest(
    name="sparse4d",
    extensions=[Extension(_EXTENSION, f"compat._extensions.sparse4d.{_EXTENSION}")],
    ops={
        "deformable_aggregation": "deformable_aggregation_forward deformable_aggregation_backward"
    },
)
