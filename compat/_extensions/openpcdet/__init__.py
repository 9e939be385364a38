"""Two of OpenPCDet's compiled extensions, over our ops. Their entries write into an argument.

A box is (x, y, z of its centre, dx, dy, dz, yaw).
"""
