"""Facts about spconv's build, which custom layers read."""

CPU_ONLY_BUILD = False
"""Whether only `ConvAlgo.Native` works. Here every algorithm works on every device."""
HAS_BOOST = True
"""Whether the functions on rotated boxes in `spconv.utils` work."""
