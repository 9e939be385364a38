"""The results of timings, as `compat bench` reports them."""

from dataclasses import dataclass


# The fields of these classes are the JSON format.
@dataclass
class Contestant:
    """One contestant's figures. Times are for one call, and `seconds` is their median."""

    name: str
    seconds: float
    all_seconds: list[float]
    calls_per_timing: int
    time_over_compat: float
    gflop_per_second: float | None
    peak_extra_bytes: int | None


@dataclass
class ContestResult:
    """A contest's figures, with compat's first, and the ops and backends that compat used."""

    title: str
    ops: list[str]
    backends: list[str]
    threads: int
    flop: int | None
    peak_gflop_per_second: float | None
    contestants: list[Contestant]


@dataclass
class OverheadResult:
    """What a wrapper adds to each call."""

    title: str
    microseconds_per_call: float
