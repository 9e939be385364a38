"""This backend's kernels for regions of interest.

The vendor's `border_align` is not used. Its forward extrapolates up to a pixel above and left of
the map, where its backward clamps, and reads outside the map at exactly -1. It also takes one box
for each pixel, and uploads zeros for all their samples on every call.
"""
