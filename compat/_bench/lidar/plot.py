"""Draws a scan and a backbone's features from above."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from compat._base.user_errors import FileError
from compat._bench.lidar.voxels import Scan

_SUFFIXES = (".png", ".jpg", ".jpeg", ".pdf", ".svg")


def check_writable(path: Path) -> None:
    """Raise `FileError` if no plot can be written at `path`, and leave what is there as it was."""
    if path.suffix.lower() not in _SUFFIXES:
        raise FileError(path, f"a plot's name must end in one of {', '.join(_SUFFIXES)}")
    existed = os.path.lexists(path)
    try:
        path.open("ab").close()
        if not existed:
            path.unlink()
    except OSError as error:
        raise _unwritable(path, error) from error


def save(path: Path, scan: Scan, output: Any) -> None:
    """Draw the scan beside a backbone's sparse `output`, and write the picture to `path`."""
    from matplotlib.figure import Figure  # Slow to import, and few runs need it.

    figure = Figure(figsize=(13, 6), dpi=130, layout="compressed")
    left, right = figure.subplots(1, 2, gridspec_kw={"wspace": 0.06})
    x, y, z = scan.points[scan.points[:, 2].argsort(), :3].numpy().T
    dots = left.scatter(x, y, c=z, s=1, linewidths=0, rasterized=True)
    figure.colorbar(dots, ax=left, label="height (m)")
    left.set(title=f"Scan: {len(x):,} points in range")

    x_min, y_min, _, x_max, y_max, _ = scan.settings.bounds
    strength = _strength_from_above(output)
    image = right.imshow(
        strength,
        cmap="plasma",
        vmax=float(np.nanpercentile(strength, 98)),
        origin="lower",
        extent=(x_min, x_max, y_min, y_max),
        interpolation="nearest",
    )
    figure.colorbar(image, ax=right, label="length of the feature vector")
    right.set(title=f"Backbone output, with random weights: {len(output.indices):,} sites")
    for axes in (left, right):
        axes.set(xlabel="x (m)", ylabel="y (m)", aspect="equal")
        axes.set(xlim=(x.min() - 2, x.max() + 2), ylim=(y.min() - 2, y.max() + 2))
    try:
        figure.savefig(path, bbox_inches="tight")
    except OSError as error:
        raise _unwritable(path, error) from error


def _strength_from_above(output: Any) -> NDArray[np.float32]:
    """Return the longest feature vector's length over each (y, x) cell, or NaN for none."""
    strength = np.full(output.spatial_shape[1:], np.nan, np.float32)
    _, _, y, x = output.indices.numpy().T
    np.fmax.at(strength, (y, x), torch.linalg.vector_norm(output.features, dim=1).numpy())
    return strength


def _unwritable(path: Path, error: OSError) -> FileError:
    return FileError(path, f"cannot write the plot: {error.strerror or error}")
