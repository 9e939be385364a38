"""The ops that read a feature map between its pixels, or under a region of interest."""
