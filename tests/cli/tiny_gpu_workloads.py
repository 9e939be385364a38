"""Runs the `compat` command with the GPU's workloads made tiny, and on the CPU."""

import sys
from dataclasses import replace

from compat.cli import main
from compat.cli._lidar.voxels import simulated_scan


def _few_voxels():
    scan = simulated_scan()
    return replace(scan, features=scan.features[:20], indices=scan.indices[:20])


SETTINGS = {
    "compat.cli._workloads.gpu._jobs.DEVICE": "cpu",
    "compat.cli._workloads.gpu._inputs.LONGEST": 32,
    "compat.cli._workloads.gpu._inputs.simulated_scan": _few_voxels,
    "compat.cli._workloads.attention.LEVELS": [(5, 4), (3, 2)],
    "compat.cli._lidar.backbones.NAMES": ["VoxelBackBone8x"],
    # As on a GPU, a stacked search is then one op, and not a call for each sample.
    "compat._ops.point_search.PLAIN_TORCH": (),
}

if __name__ == "__main__":
    from unittest.mock import patch

    for target, value in SETTINGS.items():
        patch(target, value).start()
    sys.exit(main())
