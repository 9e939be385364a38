"""The definitions of the ops for regions of interest."""
