"""mx_driving's patches of mmdet3d."""

import math
from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from compat.mx_driving.patcher._kinds import AtomicPatch, BasePatch, Options
from compat.mx_driving.patcher._vendors import VendorsPatch

__all__ = ["NuScenes", "NuScenesDataset", "NuScenesMetric"]


class NuScenesDataset(VendorsPatch, name="nuscenes_dataset"):
    """The group that makes mmdet3d hand its boxes to nuScenes with the axes of its releases 0.x.

    It changes a model's scores, so it is applied on any device.
    """

    @classmethod
    def patches(cls, options: Options = None) -> list[BasePatch]:
        """Return the one patch, or none without nuScenes' own package."""
        target = "mmdet3d.datasets.nuscenes_dataset.output_to_nusc_box"
        return [AtomicPatch(target, _boxes_for_nuscenes)] if find_spec("nuscenes") else []


NuScenes = NuScenesDataset
"""Another name of `NuScenesDataset`."""


class NuScenesMetric(VendorsPatch, name="nuscenes_metric"):
    """The group for mmdet3d 1.x's metric, which does nothing here.

    mx_driving's sets a name in a package, where the metric does not look for it.
    """


def _boxes_for_nuscenes(detection: Mapping[str, Any], with_velocity: bool = True) -> list[Any]:
    make_box = import_module("nuscenes.utils.data_classes").Box
    make_turn = import_module("pyquaternion").Quaternion
    boxes = detection["boxes_3d"]
    columns = [boxes.gravity_center, boxes.dims, boxes.yaw, boxes.tensor[:, 7:9]]
    columns += [detection["labels_3d"], detection["scores_3d"]]
    return [
        make_box(
            centre,
            size,
            make_turn(axis=[0, 0, 1], radians=-yaw - math.pi / 2),
            label=label,
            score=score,
            velocity=(*speed, 0.0) if with_velocity else (0, 0, 0),
        )
        for centre, size, yaw, speed, label, score in zip(
            *[each.numpy() for each in columns], strict=True
        )
    ]
