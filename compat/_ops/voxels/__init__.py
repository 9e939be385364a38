"""The definitions of the ops for voxels."""
