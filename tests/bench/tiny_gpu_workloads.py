"""Runs the `compat` command with the GPU's workloads made tiny, and on the CPU."""

import sys
from dataclasses import replace

from compat._bench.lidar.voxels import simulated_scan
from compat.cli import main


def _few_voxels():
    scan = simulated_scan()
    return replace(scan, features=scan.features[:20], indices=scan.indices[:20])


SETTINGS = {
    "compat._bench.workloads.gpu._jobs.DEVICE": "cpu",
    "compat._bench.workloads.gpu._inputs.LONGEST": 32,
    "compat._bench.workloads.gpu._inputs.simulated_scan": _few_voxels,
    "compat._bench.workloads.attention.LEVELS": [(5, 4), (3, 2)],
    "compat._bench.lidar.backbones.NAMES": ["VoxelBackBone8x"],
    # As on a GPU, a stacked search is then one op, and not a call for each sample.
    "compat._ops.points.search.PLAIN_TORCH": (),
}

if __name__ == "__main__":
    from unittest.mock import patch

    for target, value in SETTINGS.items():
        patch(target, value).start()
    sys.exit(main())
