"""What a timing found."""

from dataclasses import dataclass


# The fields of these classes are the JSON format.
@dataclass
class Contestant:
    name: str
    seconds: float
    all_seconds: list[float]
    calls_per_timing: int
    time_over_compat: float
    gflop_per_second: float | None
    peak_extra_bytes: int | None


@dataclass
class ContestResult:
    title: str
    ops: list[str]
    backends: list[str]
    threads: int
    flop: int | None
    peak_gflop_per_second: float | None
    contestants: list[Contestant]


@dataclass
class OverheadResult:
    title: str
    microseconds_per_call: float
