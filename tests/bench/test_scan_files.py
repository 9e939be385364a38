import gzip
import io
import os
import pickle

import numpy as np
import pytest
import torch

from compat._bench.lidar import files, voxels
from compat._bench.lidar.voxels import densify, load_scan, simulated_scan


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def text(points):
    return "\n".join(" ".join(map(str, point)) for point in points[:64])


def with_ring(points):
    return np.column_stack([points, np.arange(len(points), dtype=np.float32) % 32])


BAD_FILES = {
    "empty.bin": (lambda p: b"", "is empty"),
    "cut.bin": (lambda p: p.tobytes()[:-5], "cut off"),
    "cut_at_a_value.bin": (lambda p: p.tobytes()[:-4], "cut off"),
    "three_bytes.bin": (lambda p: b"\0\0\0", "cut off"),
    "cut.npy": (lambda p: npy(p)[:-16], "cut off: 16 bytes"),
    "cut_header.npy": (lambda p: npy(p)[:30], "header is cut off"),
    "text.bin": (lambda p: text(p).encode(), "is text"),
    "utf16.bin": (lambda p: text(p).encode("utf-16"), "is text"),
    "pcd.bin": (lambda p: b"# .PCD v0.7\nDATA binary\n" + p.tobytes(), "PCD file"),
    "ply.bin": (lambda p: b"ply\nend_header\n" + p.tobytes(), "PLY file"),
    "zipped.bin": (lambda p: gzip.compress(p.tobytes()), "gzip"),
    "float64.bin": (lambda p: p.astype("f8").tobytes(), "not little-endian float32"),
    "big_endian.bin": (lambda p: p.astype(">f4").tobytes(), "not little-endian float32"),
    "five.bin": (lambda p: with_ring(p[:8000]).tobytes(), "give --columns 5"),
    "three.bin": (lambda p: p[:8000, :3].tobytes(), "give --columns 3"),
    "four.pcd.bin": (lambda p: p[:8000].tobytes(), "give --columns 4"),
    "scan.raw": (lambda p: p.tobytes(), "give --columns"),
    "objects.npy": (lambda p: npy(np.array([{"points": p}])), "pickled"),
    "pickle.npy": (pickle.dumps, "pickle"),
    "flat.npy": (lambda p: npy(p.ravel()), "its shape is"),
    "transposed.npy": (lambda p: npy(p.T), "its shape is [4,"),
    "no_rows.npy": (lambda p: npy(p[:0]), "its shape is [0, 4]"),
    "complex.npy": (lambda p: npy(p.astype("c8")), "complex64"),
    "behind.npy": (lambda p: npy(-p), "no point is in the KITTI range"),
    "nan.npy": (lambda p: npy(p * np.nan), "holds a NaN"),
}


def assert_refused(outcome, path, cause):
    assert (outcome.status, outcome.out) == (1, "")
    (line,) = outcome.err.splitlines()
    assert cause in line.partition(f"{path}: ")[2]


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_gets_one_line(cli, street, tmp_path, name):
    make, cause = BAD_FILES[name]
    path = tmp_path / name
    path.write_bytes(make(street))
    assert_refused(cli("demo", path), path, cause)
    assert_refused(cli("bench", "--json", "--scan", path), path, cause)


def test_paths_that_are_not_files(cli, tmp_path):
    missing, pipe = tmp_path / "[bold]no such.bin", tmp_path / "pipe.bin"
    os.mkfifo(pipe)
    assert_refused(cli("demo", missing), missing, "No such file")
    assert_refused(cli("demo", tmp_path), tmp_path, "folder")
    assert_refused(cli("demo", pipe), pipe, "not a regular file")
    assert len(cli("demo", tmp_path / "two\nlines.bin").err.splitlines()) == 1


@pytest.mark.parametrize("columns", [3, 5, 6, 8])
def test_a_wrong_column_count_is_caught(cli, street, tmp_path, columns):
    path = tmp_path / "scan.bin"
    street[:12_000].tofile(path)
    assert_refused(cli("demo", path, "--columns", columns), path, "give --columns 4")


def test_size_limits_are_stated(cli, small_scan, monkeypatch):
    monkeypatch.setattr(voxels, "MAX_VOXELS", 10)
    assert_refused(cli("demo", small_scan), small_scan, "limit of 10 voxels")
    os.truncate(small_scan, files.MAX_BYTES + 16)
    assert_refused(cli("demo", small_scan), small_scan, "limit of 128 MiB")


@pytest.mark.parametrize(
    ("name", "make", "columns"),
    [
        ("scan.npy", npy, None),
        ("SCAN.BIN", lambda p: p.tobytes(), None),
        ("wide.npy", lambda p: npy(np.asfortranarray(p.astype(">f8"))), None),
        ("really_npy.bin", npy, None),
        ("six.raw", lambda p: with_ring(with_ring(p)).tobytes(), 6),
    ],
)
def test_every_way_of_saving_gives_the_same_voxels(street, tmp_path, name, make, columns):
    (tmp_path / name).write_bytes(make(street))
    scan, expected = load_scan(tmp_path / name, columns), simulated_scan()
    assert torch.equal(scan.indices, expected.indices)
    assert torch.equal(scan.features, expected.features)


def test_voxels_and_dropped_points_by_hand(tmp_path):
    points = [
        [1.01, -39.99, -2.95, 0.2],
        [1.03, -39.97, -2.93, 0.4],
        [-1, 0, 0, 0],
        [np.nan, 0, 0, 0],
        [5, 0, 0, np.inf],
    ]
    np.array(points, np.float32).tofile(tmp_path / "scan.bin")
    scan = load_scan(tmp_path / "scan.bin", None)
    assert scan.indices.tolist() == [[0, 0, 0, 20]]
    assert scan.features[0].tolist() == pytest.approx([1.02, -39.98, -2.94, 0.3])
    assert "5 points, 1 voxels" in scan.description[0]
    assert scan.description[1].startswith("Dropped 1 points outside the KITTI range")
    assert scan.description[1].endswith("and 2 non-finite.")


def test_nuscenes_files_get_their_own_grid(tmp_path):
    points = np.array([[-53.9, 0.01, -4.5, 9, 31]], np.float32)
    points.tofile(tmp_path / "a.pcd.bin")
    np.save(tmp_path / "a.npy", points)
    for name in ("a.pcd.bin", "a.npy"):
        assert load_scan(tmp_path / name, None).indices.tolist() == [[0, 2, 720, 1]]


def test_the_street_is_kitti_sized_and_scales():
    scan = simulated_scan()
    assert 11_000 < len(scan.indices) < 15_000
    assert len(densify(scan, 3).indices.unique(dim=0)) == 3 * len(scan.indices)
