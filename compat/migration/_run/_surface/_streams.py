"""Stands in for streams, events and graphs. All work is done by the time that its call returns."""

import threading
import time
from itertools import count
from typing import Any

import torch

from compat.migration._run._surface import _devices
from compat.migration._run._surface._names import (
    advise,
    class_for_the_program,
    returning,
    stand_in,
)

_numbers = count()


class Event:
    """Stands for `torch.cuda.Event`, and reads the clock when it is recorded."""

    cuda_event = event_id = 0

    def __init__(self, enable_timing: bool = False, *args: Any, **kwargs: Any) -> None:
        self._is_timed = enable_timing
        self._seconds: float | None = None
        self.device: torch.device | None = None

    def record(self, stream: Any = None) -> None:
        self._seconds, self.device = time.perf_counter(), torch.device("cpu")

    def elapsed_time(self, end_event: "Event") -> float:
        if not (self._is_timed and end_event._is_timed):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        if self._seconds is None or end_event._seconds is None:
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        return (end_event._seconds - self._seconds) * 1e3

    def query(self) -> bool:
        return True

    def wait(self, stream: Any = None) -> None:
        pass

    def synchronize(self) -> None:
        pass

    def ipc_handle(self) -> bytes:
        return b""

    @classmethod
    def from_ipc_handle(cls, device: Any, handle: bytes) -> "Event":
        return cls()


class Stream:
    """Stands for `torch.cuda.Stream`."""

    cuda_stream = native_handle = device_type = 0

    def __init__(self, device: Any = None, priority: int = 0, **kwargs: Any) -> None:
        self.device, self.device_index = torch.device("cpu"), _devices.current_index()
        self.priority, self.stream_id = priority, next(_numbers)

    def __enter__(self) -> "Stream":
        _this_thread.outer.append(_this_thread.stream)
        _this_thread.stream = self
        return self

    def __exit__(self, *error: object) -> None:
        _this_thread.stream = _this_thread.outer.pop()

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event

    def wait_event(self, event: Any) -> None:
        pass

    def wait_stream(self, stream: Any) -> None:
        pass

    def synchronize(self) -> None:
        pass

    def query(self) -> bool:
        return True

    def is_capturing(self) -> bool:
        return False

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -1


class _ExternalStream(Stream):
    def __init__(self, stream_ptr: int, device: Any = None, **kwargs: Any) -> None:
        super().__init__(device)
        self.cuda_stream = self.native_handle = stream_ptr


class _StreamContext:
    def __init__(self, stream: Stream | None) -> None:
        self.stream = stream

    def __enter__(self) -> None:
        self._outer = _this_thread.stream
        choose(self.stream)

    def __exit__(self, *error: object) -> None:
        choose(self._outer)


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.stream = _default
        self.outer: list[Stream] = []


_default = Stream()
_this_thread = _ThisThread()


def current() -> Stream:
    """Return this thread's current stream."""
    return _this_thread.stream


def choose(stream: Stream | None) -> None:
    """Make a stream this thread's current one. `None` changes nothing."""
    if stream is not None:
        _this_thread.stream = stream


def _neutral_event(device: Any = None, **options: Any) -> Event:
    return Event(**options)


def stand_in_for_streams() -> None:
    """Replace CUDA's streams and events, and the program's `torch.Stream` and `torch.Event`."""
    stand_in(
        torch.cuda,
        Event=Event,
        Stream=Stream,
        ExternalStream=_ExternalStream,
        # Dynamo would take an instance of this name for torch's own.
        StreamContext=class_for_the_program(
            torch.cuda.StreamContext, _StreamContext, instances=_StreamContext
        ),
        stream=lambda stream: _StreamContext(stream),
        set_stream=lambda stream: choose(stream),
        current_stream=lambda device=None: current(),
        default_stream=lambda device=None: _default,
        get_stream_from_external=lambda data_ptr, device=None: _ExternalStream(data_ptr),
        graph_pool_handle=lambda: (0, next(_numbers)),
        # A graph only saves time, so what is called as it stands gives the same numbers.
        make_graphed_callables=lambda callables, *args, **kwargs: callables,
        **returning(False, "is_current_stream_capturing"),
    )
    stand_in(
        torch,
        Stream=class_for_the_program(torch.Stream, Stream, instances=Stream),
        Event=class_for_the_program(torch.Event, _neutral_event, instances=Event),
    )
    tensor: Any = torch.Tensor
    tensor.record_stream = lambda self, stream: None
    advise(
        "Turn the program's CUDA graphs off, or call the step itself in place of `replay()`.",
        "torch.cuda.graphs torch.accelerator.graphs",
    )
