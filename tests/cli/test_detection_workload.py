"""`compat bench detection` runs, and has every op of mmcv's CPU build."""

import json
import re

from compat._bench.workloads.gpu import _inputs

# Those that have a kernel in the folder csrc/pytorch/cpu of mmcv 2.2.0. Its sparse layers do too,
# but they refuse a CPU.
CPU_BUILD = """
    active_rotated_filter bbox_overlaps bezier_align box_iou_quadri box_iou_rotated contour_expand
    deform_conv2d modulated_deform_conv2d nms nms_match nms_quadri nms_rotated pixel_group
    points_in_boxes_cpu PSAMask roi_align roi_align_rotated rotated_feature_align soft_nms
    voxelization
"""


def test_each_op_meets_the_reference(cli, small_scan, monkeypatch):
    monkeypatch.setattr(_inputs, "LONGEST", 18)
    # Each would wait for the garbage collector.
    monkeypatch.setattr("compat._bench.measure.peak_extra_bytes", lambda *_: None)
    monkeypatch.setattr("compat._bench.measure.with_old_objects_frozen", iter)
    options = "--json", "--repeats", 1, "--threads", 1, "--scan", small_scan
    report = json.loads(cli("bench", "detection", *options).out)
    contests = report["workloads"]["detection"]["contests"]
    assert report["failed"] == []
    assert {re.match(r"\w+", each["title"])[0] for each in contests} >= set(CPU_BUILD.split())
    for contest in contests:
        assert "compat on reference" in [each["name"] for each in contest["contestants"]]
