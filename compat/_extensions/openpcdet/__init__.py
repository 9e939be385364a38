"""OpenPCDet's seven compiled extensions, over our ops. Most entries write into an argument.

A box is (x, y, z of its centre, dx, dy, dz, yaw).
"""
