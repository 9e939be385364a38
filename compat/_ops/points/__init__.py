"""The definitions of the ops for point clouds."""
