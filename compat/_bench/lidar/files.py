"""Reads points from a file, or says why it holds none."""

import codecs
import io
import math
import stat
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from compat._base.user_errors import FileError
from compat._bench.lidar import MAX_COLUMNS, MIN_COLUMNS

Points = NDArray[np.float32]

MAX_BYTES = 128 * 2**20

_OTHER_FORMATS = {
    "a PCD file": (b"# .PCD", b"VERSION ", b"FIELDS "),
    "a PLY file": (b"ply\n", b"ply\r"),
    "a LAS file": (b"LASF",),
    "a ROS bag": (b"#ROSBAG",),
    "a zip archive (.npz and .pt files are too)": (b"PK\x03\x04",),
    "a gzip archive": (b"\x1f\x8b\x08\x00", b"\x1f\x8b\x08\x08"),
}
_REMEDY = "save the points as .npy, or as raw float32"
_SAMPLE_VALUES = 100_000


class _Unreadable(Exception):
    pass


def is_nuscenes(path: Path) -> bool:
    """Tell whether the file is named as nuScenes names its scans."""
    return path.name.lower().endswith(".pcd.bin")


def read_points(path: Path, columns: int | None) -> Points:
    """Return a file's points, with x, y and z first in each row, or raise `FileError`."""
    try:
        data = _read_bytes(path)
        if data.startswith(npy.MAGIC_PREFIX):
            return _parse_npy(data, columns)
        _refuse_other_formats(data)
        return _parse_raw(data, _raw_columns(path, columns))
    except OSError as error:
        raise FileError(path, error.strerror or str(error)) from error
    except _Unreadable as error:
        raise FileError(path, str(error)) from error


def _read_bytes(path: Path) -> bytes:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise _Unreadable("it is a folder" if path.is_dir() else "it is not a regular file")
    if status.st_size > MAX_BYTES:
        raise _Unreadable(f"its {status.st_size:,} bytes pass the limit of {MAX_BYTES >> 20} MiB")
    if status.st_size == 0:
        raise _Unreadable("it is empty")
    return path.read_bytes()


def _refuse_other_formats(data: bytes) -> None:
    head = data[:512].removeprefix(codecs.BOM_UTF8)
    for kind, signatures in _OTHER_FORMATS.items():
        if head.startswith(signatures):
            raise _Unreadable(f"it is {kind}; {_REMEDY}")
    for encoding in ("utf-8", "utf-16"):
        text = "".join(head.decode(encoding, errors="replace").split())
        plain = sum(" " < character <= "~" for character in text)
        if len(text) > 4 and plain > 0.9 * len(text):
            raise _Unreadable(f"it is text; {_REMEDY}")


def _raw_columns(path: Path, given: int | None) -> int:
    suffix = path.suffix.lower()
    if suffix == ".npy":
        raise _Unreadable("it has no .npy header, and a pickle is never loaded")
    if given is None and suffix != ".bin":
        raise _Unreadable("it is not .bin, .pcd.bin or .npy; for raw float32, give --columns")
    return given or (5 if is_nuscenes(path) else 4)


def _parse_npy(data: bytes, columns: int | None) -> Points:
    stream = io.BytesIO(data)
    try:
        first_version = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
        shape, fortran_order, dtype = read_header(stream)
    except (ValueError, TypeError, SyntaxError, TokenError) as error:
        raise _Unreadable("its .npy header is cut off or damaged") from error
    if dtype.hasobject:
        raise _Unreadable("it holds pickled objects, which are never loaded; save a plain array")
    if dtype.kind not in "fiu":
        raise _Unreadable(f"its dtype is {dtype}; save a plain array of numbers")
    if len(shape) != 2 or shape[0] < 1 or not MIN_COLUMNS <= shape[1] <= MAX_COLUMNS:
        raise _Unreadable(
            f"its shape is {list(shape)}, not [1 or more points, {MIN_COLUMNS} to {MAX_COLUMNS}]"
        )
    if columns not in (None, shape[1]):
        raise _Unreadable(f"it has {shape[1]} columns, but --columns says {columns}")
    if (missing := stream.tell() + math.prod(shape) * dtype.itemsize - len(data)) > 0:
        raise _Unreadable(f"it is cut off: {missing:,} bytes are missing")
    values = np.frombuffer(data, dtype, math.prod(shape), stream.tell())
    with np.errstate(over="ignore"):
        points = values.reshape(shape, order="F" if fortran_order else "C").astype(np.float32, "C")
    if _has_absurd_values(points, smallest=0):
        raise _Unreadable("its values are too large to be points in metres")
    return points


def _parse_raw(data: bytes, columns: int) -> Points:
    values = np.frombuffer(data, "<f4", len(data) // 4).astype(np.float32)
    points = values[: len(values) // columns * columns].reshape(-1, columns)
    if _has_absurd_values(points, smallest=1e-25):
        raise _Unreadable("its bytes are not little-endian float32 points (are they float64?)")
    if (likely := _likely_columns(values[:_SAMPLE_VALUES], columns)) != columns:
        raise _Unreadable(
            f"its values repeat in rows of {likely}, not {columns}; give --columns {likely}"
        )
    if points.nbytes != len(data):
        raise _Unreadable(
            f"it is cut off, or needs --columns: {len(data):,} bytes are not a whole number of "
            f"points of {columns} float32 values"
        )
    return points


def _has_absurd_values(points: Points, smallest: float) -> bool:
    """Tell whether many coordinates have sizes that no sensor gives, as other bytes would."""
    sizes = np.abs(points[:, :3])
    sizes = sizes[np.isfinite(sizes) & (sizes != 0)]
    return bool(np.count_nonzero((sizes > 1e9) | (sizes < smallest)) > 0.1 * sizes.size)


def _likely_columns(values: Points, claimed: int) -> int:
    """Return the length of a row: `claimed`, unless the data plainly contradicts that.

    Each column of a scan has a range of its own, and a wrong row length mixes them. So the right
    length is the one whose column means explain most of the variance in the values' ranks.
    """
    if len(values) < 1000:
        return claimed
    ranks = np.searchsorted(np.sort(np.abs(values)), np.abs(values))
    explained = {
        length: ranks[: len(ranks) // length * length].reshape(-1, length).mean(0).var()
        for length in range(MIN_COLUMNS, MAX_COLUMNS + 1)
    }
    most = max(explained.values())
    if most <= 0.1 * ranks.var():
        return claimed
    shortest = min(length for length, share in explained.items() if share >= 0.97 * most)
    return shortest if explained[claimed] < most / 2 or claimed % shortest == 0 else claimed
