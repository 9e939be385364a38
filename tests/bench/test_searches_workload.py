"""The contests of `compat bench searches` run, and the padded ones have their padding."""

from compat._bench.cases import Contest, Options
from compat._bench.workloads import searches
from compat._bench.workloads.gpu import _inputs


def test_each_contest_runs(monkeypatch):
    monkeypatch.setattr(_inputs, "LONGEST", 40)
    contests = [item for item in searches.bench(Options()) if isinstance(item, Contest)]
    assert len(contests) == 14
    for contest in contests:
        assert len(contest.compat())
    for contest in contests[9:]:
        padded, whole = contest.compat.args[0], contest.peers["compat without padding"].args[0]
        assert [int(each[0].any(1).sum()) for each in (padded, whole)] == [20, 40]
