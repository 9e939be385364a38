"""The parity suite skips what a kernel declines, so a new decline would otherwise go unseen."""

import declines


def test_each_kernel_declines_just_the_pinned_samples():
    pinned = declines.TABLE.read_text()
    assert declines.table().splitlines() == pinned.splitlines(), declines.__doc__
