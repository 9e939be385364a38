"""The compiled extensions of mmdet3d up to 1.0.0rc0, and of its forks, over our ops.

A module with an extension's plain name follows release 0.17. One with a longer name serves the
copies whose coordinates differ, which the manifest tells apart by their source.
"""
