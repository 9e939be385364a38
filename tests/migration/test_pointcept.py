"""Pointcept's two libraries lie in its repository, and unrelated packages have their names."""

import json

import pytest

RUN = ("-m", "compat", "run")
SETUP = "setup(packages=['{}'], ext_modules=[CUDAExtension('{}', ['src/k.cu'])])"
MODEL = (
    "import pointops\nfrom pointgroup_ops import bfs_cluster\nprint(pointops.knn_query.__module__)"
)
POINTCEPTS = {
    "pointops/__init__.py": "from .functions import *",
    "pointops/setup.py": SETUP.format("pointops", "pointops._C"),
    "pointops/functions/__init__.py": "from .query import knn_query",
    "pointops/functions/query.py": "from pointops._C import knn\nfrom pointops import grouping",
    "pointops/src/random_ball_query/k.cu": "",
    "pointgroup_ops/setup.py": SETUP.format("pointgroup_ops", "pointgroup_ops_cuda"),
    "pointgroup_ops/functions/functions.py": "import pointgroup_ops_cuda",
    "pointgroup_ops/src/bfs_cluster_kernel.cu": "",
}
NAMESAKE = {"pointops/setup.py": SETUP.format("pointops", "pointops_cuda"), "pointops/src/k.cu": ""}


def under(folder, files):
    return {f"{folder}/{name}": text for name, text in files.items()}


@pytest.mark.parametrize("folder", ["libs", "."])
def test_their_source_is_neither_a_fork_nor_a_blocker(project, command, python, folder):
    root = project({"train.py": MODEL} | under(folder, POINTCEPTS))
    status, report, _ = command("scan", ".", "--check", "--json")
    findings = json.loads(report)["findings"]
    assert status == 0
    assert {each["kind"] for each in findings} == {"served", "requirement"}
    assert {"pointops.knn_query", "pointgroup_ops"} <= {each["name"] for each in findings}

    done = python(*RUN, "train.py")
    assert (done.stdout, done.stderr) == ("compat.pointops.query\n", "")

    assert "still needed" not in command("migrate", ".", "--write")[1]
    assert (root / "train.py").read_text().count(" compat.point") == 2
    assert "compat" not in (root / folder / "pointops/functions/query.py").read_text()


def test_another_projects_pointops_is_a_blocker_and_is_not_moved(project, command):
    source = "import pointops\npointops.grouping(features, idx)"
    root = project({"train.py": source} | under("libs", NAMESAKE))
    status, report, _ = command("scan", ".", "--check", "--json")
    found = {(each["file"], each["kind"]) for each in json.loads(report)["findings"]}
    assert status == 1
    assert {("train.py", "extension"), ("libs/pointops", "fork")} <= found
    command("migrate", ".", "--write")
    assert (root / "train.py").read_text() == source


def test_a_file_beside_a_module_of_that_name_means_that_module(project, command):
    source = "import pointops\npointops.attention_step1"
    files = {"__init__.py": "", "pointops.py": "", "a.py": source, "b.py": "import pointops"}
    root = project({"train.py": MODEL} | under("second", files))
    assert command("scan", ".", "--check")[0] == 0
    command("migrate", ".", "--write")
    assert (root / "second/b.py").read_text() == "import pointops"
    assert "compat.pointops" in (root / "train.py").read_text()


def test_an_installed_pointops_is_left_alone(project, python):
    root = project({"site-packages/pointops/__init__.py": "print('theirs')"})
    done = python(*RUN, "python", "-c", "import pointops", path=root / "site-packages")
    assert (done.stdout, done.stderr) == ("theirs\n", "")


def test_as_unbuilt_it_has_our_functions_and_stand_ins_for_the_rest(project, python):
    project({"train.py": f"{MODEL}\nfrom pointops import queryandgroup\nqueryandgroup()"})
    done = python(*RUN, "--unbuilt", "pointops", "train.py", status=1)
    assert done.stdout == "compat.pointops.query\n"
    assert "NotImplementedError: pointops.queryandgroup is in" in done.stderr
