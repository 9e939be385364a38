import re
import sys
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).with_name("programs")
RUN = ("-m", "compat", "run")


@pytest.mark.parametrize("start", [["tools/show.py"], ["-m", "tools.show"]])
def test_a_program_sees_what_it_sees_under_python(project, python, start):
    show = """
        import sys
        print(__name__, __file__, __package__, sys.argv, sys.path, "torch" in sys.modules)
        print(sys.modules["sitecustomize"].mark)
        sys.exit(7)
    """
    root = project({"tools/show.py": show, "site/sitecustomize.py": "mark = 'theirs'"})
    words = [*start, "--trace", "-m", "--", "a b"]
    plain = python(*words, path=root / "site", status=7)
    ours = python(*RUN, "--device", "cpu", "--shadow", *words, path=root / "site", status=7)
    assert (ours.stdout, ours.stderr) == (plain.stdout, plain.stderr)


def test_only_the_named_libraries_move_and_a_projects_own_copy_stays(project, python):
    show = """
        from importlib.util import find_spec
        print([name for name in ("spconv", "mx_driving", "transformer_engine")
               if (spec := find_spec(name)) and "/compat/" in spec.origin])
    """
    project({"src/show.py": show, "src/transformer_engine.py": ""})
    assert python(*RUN, "src/show.py").stdout == "['spconv', 'mx_driving']\n"
    only = python(*RUN, "--only", "transformer_engine,mmcv", "src/show.py")
    assert only.stdout == "['transformer_engine']\n"


def test_a_shell_script_runs_as_one_and_its_python_is_reached(project, python):
    code = "import importlib.util as u; print(u.find_spec('spconv').origin)"
    root = project({"train.sh": f'#!/bin/sh\n"$1" -c "{code}"'})
    (root / "train.sh").chmod(0o755)
    assert "/compat/spconv/" in python(*RUN, "./train.sh", sys.executable).stdout


def test_extensions_that_are_not_built_import_and_raise_when_called(project, python):
    program = """
        import pointops.functions
        from pcdet.ops import fork_ext
        from pcdet.version import __version__
        from pointops._C import knn

        class Layer(pointops.Grouping): ...

        for call in (knn, pointops.functions.query.apply, fork_ext.forward, Layer):
            try:
                call(1)
            except NotImplementedError as error:
                print(str(error).split()[0])
        import pointops2
    """
    project({"train.py": program, "pcdet/ops/__init__.py": ""})
    done = python(*RUN, "--unbuilt", "pointops,fork_ext", "train.py", status=1)
    assert done.stdout.split() == [
        "pointops._C.knn",
        "pointops.functions.query.apply",
        "pcdet.ops.fork_ext.forward",
        "pointops.Grouping",
    ]
    assert "No module named 'pointops2'" in done.stderr


def test_a_program_for_a_gpu_and_openpcdets_extensions_runs_on_the_cpu(project, python):
    root = project(
        {f"pcdet/ops/{name}/__init__.py": "" for name in ("iou3d_nms", "roiaware_pool3d")}
    )
    options = ["--device", "cpu", "--unbuilt", "_C"]  # torch has a `_C` too, which must stay.
    assert python(*RUN, *options, PROGRAMS / "written_for_cuda.py", path=root).stdout == "done\n"


def test_it_carries_over_to_ranks_and_their_workers_and_each_reports_its_own_calls(python):
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    launcher += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    done = python(*RUN, "--device", "cpu", "--trace", *launcher, PROGRAMS / "two_ranks.py")
    reports = re.findall(r"compat trace \(rank (\d), .*\n.*\n +nms +\w+ +(\d)", done.stderr)
    assert sorted(reports) == [("0", "1"), ("0", "3"), ("1", "2"), ("1", "4")]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["absent.py"], "absent.py: no such file"),
        ([], "name a script"),
        (["--device", "npu", "train.py"], "needs torch_npu"),
        (["--save-to", "train.py", "train.py"], "train.py: file exists"),
        (["train.sh"], "train.sh: permission denied"),
        (["tools/train.py"], "Rename it"),
    ],
)
def test_what_cannot_start_is_one_line(project, python, words, cause):
    project({"train.py": "", "tools/train.py": "", "tools/compat.py": "", "train.sh": "#!/bin/sh"})
    (line,) = python(*RUN, *words, status=1).stderr.splitlines()
    assert cause in line


@pytest.mark.parametrize("order", ["before", "after"])
def test_install_does_the_same_from_python_before_or_after_torch(project, python, order):
    ports = {"port.py": "forward = lambda: 'port'", "other port.py": "forward = lambda: 'file'"}
    root = project(ports | {"ops/__init__.py": ""})
    assert python(PROGRAMS / "installs_itself.py", order, path=root).stdout == "done\n"


def test_each_of_torchs_names_for_a_gpu_works_or_names_a_way_on(project, python):
    project({})
    done = python(PROGRAMS / "cuda_surface.py")
    assert done.stdout == "done\n", done.stderr
