"""Sparse layers in the style of spconv 1, which its own facade, mmcv and mx_driving follow.

mmcv and mx_driving offer one tensor and one base of modules, so their layers mix in one network.
Pickles name these classes by their paths here.
"""
