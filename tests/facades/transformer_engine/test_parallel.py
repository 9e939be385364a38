from pathlib import Path

import pytest

from ...forked_ranks import run_on_ranks


@pytest.mark.parametrize(("program", "ranks"), [("two_ranks.py", 2), ("four_ranks.py", 4)])
def test_several_processes_give_one_processs_results(tmp_path, program, ranks):
    run_on_ranks(Path(__file__).with_name(program), ranks, tmp_path)
