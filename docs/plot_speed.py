"""Draws speed.svg: `python docs/plot_speed.py REPORT...`, on JSON from `compat bench`."""

import json
import sys
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

# A label, the start of a contest's title, and its peer.
ROWS = [
    ("VoxelBackBone8x", "VoxelBackBone8x,", "spconv"),
    ("VoxelResBackBone8x", "VoxelResBackBone8x,", "spconv"),
    ("Deformable attention", "Deformable attention, encoder", "mmcv"),
    ("RoIAlign", "roi_align,", "mmcv"),
    ("Deformable convolution", "deform_conv2d", "mmcv"),
    ("NMS", "nms,", "mmcv"),
    ("Rotary embedding", "Rotary", "eager torch"),
    ("RMSNorm", "RMSNorm", "eager torch"),
    ("SwiGLU", "SwiGLU", "eager torch"),
    ("SDE scheduler", "SDE", "eager torch"),
]
PASSES = {False: ("forward", "#8ab4dd"), True: ("with backward", "#1f5c99")}


def main() -> None:
    reports = [json.loads(Path(path).read_text()) for path in sys.argv[1:]]
    workloads = [workload for report in reports for workload in report["workloads"].values()]
    contests = [contest for workload in workloads for contest in workload["contests"]]
    figure = Figure(figsize=(7.5, 4.6), layout="constrained")
    axes = figure.subplots()
    for trains, (label, colour) in PASSES.items():
        ratios = {
            row: contestant["time_over_compat"]
            for row, (_, title, peer) in enumerate(ROWS)
            for contest in contests
            if contest["title"].startswith(title) and ("backward" in contest["title"]) == trains
            for contestant in contest["contestants"]
            if contestant["name"] == peer
        }
        places = [row + (0.2 if trains else -0.2) for row in ratios]
        widths = [ratio - 1 for ratio in ratios.values()]
        bars = axes.barh(places, widths, 0.4, left=1, color=colour, label=label)
        axes.bar_label(bars, [f"{r:.{r < 9.95:d}f}×" for r in ratios.values()], padding=3, size=8)  # noqa: RUF001
    axes.set_yticks(range(len(ROWS)), [f"{label}, against {peer}" for label, _, peer in ROWS])
    axes.set(xscale="log", xlim=(1, 80), xlabel="the peer's time over compat's, on a CPU")
    axes.set_xticks([1, 2, 5, 10, 20, 50], ["1", "2", "5", "10", "20", "50"])
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "compat"}):
        figure.savefig(Path(__file__).with_name("speed.svg"), metadata={"Date": None})


if __name__ == "__main__":
    main()
