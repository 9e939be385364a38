"""The self-check: compares an accelerator's kernels with trusted ones, on the user's own calls."""

import threading
import warnings
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import torch

from compat._base.custom_ops import PLAIN_TENSORS
from compat._base.devices import is_capturing
from compat._base.torch_private import is_jit_tracing
from compat.dispatch._checking import check_thread, kinds, samples, trial
from compat.dispatch._checking.compare import can_be_repeated
from compat.dispatch._checking.schedule import Record
from compat.dispatch._checking.trial import Outcome
from compat.dispatch._contract import device_of
from compat.dispatch._definition import Definition
from compat.dispatch._errors import FallbackWarning
from compat.dispatch._policy import Setting

# A setting that changes with every call must not have each call checked.
_MOST_KINDS = 256

# Compiled code reads it, and so is compiled again after each finding.
faults_found = Setting(0)

_lock = threading.RLock()
_records: defaultdict[tuple[str, str], dict[Hashable, Record]] = defaultdict(dict)


def fault(op: Definition, backend: str, args: Sequence[Any]) -> str:
    """Return why the kernel is set aside for this call, or "". It first checks, if one is due."""
    if type(args[0]) not in PLAIN_TENSORS or is_jit_tracing():
        return fault_on_samples(op, backend, samples.kind_of(op, args))
    kind, sizes = kinds.kind_and_sizes(op, args)
    known = _records[op.name, backend]
    record = known.get(kind)
    if record is None:
        if len(known) >= _MOST_KINDS:
            kind, sizes = None, sizes[:1]
        record = known.setdefault(kind, Record(op.variant(*args)))
    record.count_call()
    if not record.fault and record.is_due(sizes) and args[0].numel():
        if is_capturing(device_of(args)):
            return ""
        if not can_be_repeated(args):
            return fault_on_samples(op, backend, samples.kind_of(op, args))
        with _lock:
            if not record.fault and record.is_due(sizes):
                _check(op, backend, args, record, sizes)
    return record.reason_to_decline(sizes) if record.fault else ""


def fault_on_samples(op: Definition, backend: str, kind: samples.SampleKind) -> str:
    """Do as `fault` does for a call whose values cannot be had, by checking on samples.

    A fault that was found on any similar call holds for it too.
    """
    for record in list(_records[op.name, backend].values()):
        if record.fault and record.variant == kind.variant:
            return record.fault
    if is_capturing(kind.device):
        return samples.known_fault(op, backend, kind)
    with _lock:
        return samples.fault(op, backend, kind)


def _check(
    op: Definition,
    backend: str,
    args: Sequence[Any],
    record: Record,
    sizes: Sequence[int],
) -> None:
    trains = torch.is_grad_enabled()
    found = check_thread.run(
        lambda: trial.check(op, backend, args, trains, record.checks), device_of(args)
    )
    if isinstance(found, Outcome):
        record.note_check(sizes, decided=found is not Outcome.UNDECIDED)
        needs_samples = found is Outcome.TOO_LARGE or record.is_never_decided()
        if needs_samples and (reason := samples.fault(op, backend, samples.kind_of(op, args))):
            record.set_aside(reason)  # The samples have warned.
        return
    record.set_aside(f"it failed the self-check ({kinds.describe(op, args)}): {found}")
    faults_found.value += 1
    message = f"{backend}'s kernel for {op.name} is set aside for such calls, since {record.fault}"
    warnings.warn(message, FallbackWarning, stacklevel=2)
