"""Context parallelism, and a vocabulary that ranks share, on two simulated NPUs."""

from pathlib import Path

from ....forked_ranks import run_on_ranks


def test_two_ranks_give_the_cpus_results_from_the_vendors_kernels(tmp_path):
    run_on_ranks(Path(__file__).with_name("programs") / "shared_sequences.py", 2, tmp_path)
