"""What `scan` finds outside import statements, and how it reports."""

import json
import os
import subprocess
import sys
from html.parser import HTMLParser

import pytest

from .test_source import notebook


@pytest.fixture
def scan(project, command):
    def run(files, path="."):
        project(files)
        return json.loads(command("scan", path, "--json")[1])

    return run


def named(report, kind):
    return [each["name"] for each in report["findings"] if each["kind"] == kind]


def blocking(report):
    return [each["name"] for each in report["causes"] if each["blockers"]]


@pytest.mark.parametrize(
    ("module", "cause"),
    [
        ("liger_kernel.transformers", "liger_kernel"),
        ("xfuser.core", "xfuser"),
        ("nvdiffrast.torch", "nvdiffrast"),
        ("amp_C", "apex"),
        ("fused_layer_norm_cuda", "apex"),
    ],
)
def test_a_module_goes_by_the_package_that_brings_it(scan, module, cause):
    assert blocking(scan({"a.py": f"import {module}"})) == [cause]


@pytest.mark.parametrize(
    ("source", "blocks"),
    [
        ("import importlib\nimportlib.import_module(name='xfuser.core')", True),
        ("from importlib import import_module as load\nload('.core', 'xfuser')", True),
        ("from importlib import import_module\nimport_module('.core', package='xfuser')", True),
        ("import importlib\nimportlib.import_module(f'xfuser.{part}')", True),
        ("import importlib\nimportlib.import_module('xfuser.' + part)", True),
        ("import importlib\nNAME = 'xfuser'\ndef f(): importlib.import_module(NAME)", True),
        ("__import__('xfuser.core', fromlist=['x'])", True),
        ("for name in ('os', 'xfuser'): __import__(name)", True),
        ("import pkgutil\npkgutil.resolve_name('xfuser.core:start')", True),
        ("from importlib.metadata import version as v\nv('xFuser')", True),
        ("import importlib_metadata as m\nm.distribution(distribution_name='xfuser')", True),
        ("import pkg_resources\npkg_resources.require('xfuser>=0.4')", True),
        ("from importlib.util import find_spec as f\nf('xfuser')", False),
        ("import importlib.util\n[importlib.util.find_spec(n) for n in ['xfuser']]", False),
        ("import pkgutil\npkgutil.find_loader('xfuser')", False),
        ("is_package_available('xfuser')", False),
    ],
)
def test_a_package_that_a_call_names(scan, source, blocks):
    found = [(each["name"], each["blocker"]) for each in scan({"a.py": source})["findings"]]
    assert found == [("xfuser", blocks)]


def test_the_message_of_an_exception_names_no_package(scan):
    source = "def f(): raise ImportError('spconv')\ndef g(): raise NotInstalledError('xfuser')"
    assert scan({"a.py": source})["findings"] == []


@pytest.mark.parametrize(
    "setup",
    [
        "kind = CppExtension\nif cuda: kind = CUDAExtension\nkind('Gather', sources)",
        "kind = CUDAExtension if cuda else CppExtension\nkind(name='Gather', sources=sources)",
        "from torch.utils.cpp_extension import CUDAExtension as E\nE('Gather', sources)",
        "NAME = 'Gat'\nCUDAExtension(f'{NAME}her', sources)",
        "def make(name): return CUDAExtension(name, sources)\nmake('Gather')",
        "files = ['src/gather.cu']\nExtension('Gather', files)",
    ],
)
def test_the_import_of_an_extension_that_setup_builds(scan, setup):
    files = {"ops/setup.py": setup, "ops/src/gather.cu": "", "layers.py": "class Gather: pass"}
    report = scan(files | {"a.py": "from layers import Gather\nimport Gather as g\ng.forward()"})
    (cause,) = report["causes"]
    assert (cause["name"], cause["blockers"], cause["functions"]) == ("Gather", 3, {"forward": 1})


def test_an_extension_with_a_fallback_and_one_without_cuda_do_not_block(scan):
    setup = "CUDAExtension('fast', ['fast.cu'])\nCppExtension('mesh', ['mesh.cpp'])"
    source = "import mesh\ntry: from fast import rotate\nexcept ImportError: rotate = slow"
    report = scan({"setup.py": setup, "fast.cu": "", "a.py": source})
    assert (report["blockers"], named(report, "host_extension")) == (0, ["mesh"])


def test_a_device_that_is_a_number(scan):
    found = ["x.to(0)", "x.to(args.local_rank)", "f(device=1)", "torch.device(rank)", "device = 0"]
    found += ["D(device_ids=[0])", "f(device_map={'': 0})", "def f(device=0): pass"]
    others = ["x.to(dtype)", "f(device=x.device)", "f(device=None)", "f(device=True)", "f(rank=0)"]
    report = scan({"a.py": "\n".join([*found, *others, "import torch"])})
    assert [each["source"] for each in report["findings"]] == found


def test_an_assert_that_fails_on_a_cpu_is_told_from_a_test(scan):
    stopping = ["assert x.is_cuda and y", "if y or not x.is_cuda: raise ValueError"]
    passing = ["assert x.is_cuda or y", "if x.is_cuda: pass", "if not x.is_cuda: slow(x)"]
    findings = scan({"a.py": "\n".join(stopping + passing)})["findings"]
    assert [each["source"] for each in findings if each["detail"]] == stopping


def test_the_launchers_of_mmcv_1_need_no_edit(scan):
    source = "from mmcv import parallel, runner\nrunner.init_dist(a)\nparallel.MMDataParallel(b)"
    report = scan({"a.py": source, "requirements.txt": "mmcv-full==1.4.0"})
    assert (report["blockers"], named(report, "device")) == (0, [])


@pytest.mark.parametrize(
    ("source", "blocks"),
    [
        ("assert x.device.type == 'cuda' and y", True),
        ("if device.type != 'cuda': raise ValueError", True),
        ("if not x.device.type == 'cuda': raise ValueError", True),
        ("if x.device.type == 'cuda': fast(x)\nelse: raise ValueError", True),
        ("assert x.device.type in ('cuda', 'cpu')", False),
        ("assert x.device.type == 'cuda' or y", False),
        ("if x.device.type != 'cuda': slow(x)", False),
        ("if is_apex_available(): assert x.device.type == 'cuda'", False),
    ],
)
def test_a_check_that_refuses_every_other_device(scan, source, blocks):
    assert blocking(scan({"a.py": source})) == ["device.type"] * blocks


@pytest.mark.parametrize(
    ("source", "blocks"),
    [
        ("if device.type in ['cuda']: f()\nelif device.type == 'cuda': g()\nelse: raise E", True),
        ("if p.device.type in ['cuda']: f()\nelif p.is_cpu: g()\nelse: raise E", False),
        ("assert p.grad.type() == 'torch.cuda.FloatTensor'", False),
    ],
)
def test_a_chain_of_checks_and_a_check_of_a_tensors_type(scan, source, blocks):
    assert blocking(scan({"a.py": source})) == ["device.type"] * blocks


@pytest.mark.parametrize(
    ("decorator", "name", "blocks"),
    [
        ("CONV_LAYERS.register_module()", "SubMConv3d", True),
        ("cnn.CONV_LAYERS.register_module('DCN', force=False)", "Mine", True),
        ("CONV_LAYERS.register_module(name=['Mine', 'DCN'])", "Mine", True),
        ("CONV_LAYERS.register_module(force=True)", "SubMConv3d", False),
        ("CONV_LAYERS.register_module('Mine')", "SubMConv3d", False),
        ("MY_LAYERS.register_module()", "SubMConv3d", False),
    ],
)
def test_a_key_that_compat_has_registered_stops_the_start(scan, command, decorator, name, blocks):
    assert (
        blocking(scan({"train.py": f"@{decorator}\nclass {name}: pass"}))
        == ["CONV_LAYERS"] * blocks
    )
    assert ("dealt with CONV_LAYERS" in command("scan", ".")[1]) == blocks


@pytest.mark.parametrize(
    ("pin", "name", "blocks"),
    [
        ("mmcv-full>=1.3.8,<=1.4.0", "SubMConv3d", False),
        ("mmcv-full>=1.3.8,<=1.4.0", "DCN", True),
        ("mmcv-full>=1.3.8,<=1.4.6", "SubMConv3d", True),
        ("numpy<1.2", "SubMConv3d", True),
    ],
)
def test_a_key_is_free_under_a_release_that_lacked_it(scan, command, pin, name, blocks):
    files = {"train.py": f"@CONV_LAYERS.register_module()\nclass {name}: pass"}
    assert blocking(scan(files | {"requirements.txt": pin})) == ["CONV_LAYERS"] * blocks
    assert ("CONV_LAYERS" in command("scan", ".")[1]) == blocks


def test_requirements(scan):
    wanted = (
        "numpy\ncupy-cuda12x>=13 ; os_name == 'posix'\nspconv-cu120\nxfuser==0.4 --hash=x\n-r b.txt"
    )
    links = "-e git+https://host/NVIDIA/apex.git@main\nhttps://host/gsplat-1.0-py3-none-any.whl"
    files = {"requirements.txt": f"{wanted}\n{links}", "requirements-dev.txt": "pynvml"}
    files |= {"environment.yml": "dependencies:\n- cuda=12\n- triton=3.1"}
    report = scan(files | {"a.py": "try: import xfuser\nexcept ImportError: pass"})
    assert blocking(report) == ["apex", "cupy", "gsplat", "triton"]
    assert [each["name"] for each in report["causes"][4:]] == ["pynvml", "xfuser"]
    assert named(report, "requirement") == ["spconv"]


@pytest.mark.parametrize(
    ("files", "old"),
    [
        ({"requirements.txt": "mmcv-full>=1.3.8,<=1.4.0"}, []),
        ({"requirements.txt": "mmcv-full>=1.2.4,<1.3.6"}, ["mmcv before 1.3.6"]),
        ({"docs/install.md": "Run `pip install torch mmcv-full==1.3.5`."}, ["mmcv before 1.3.6"]),
        ({"requirements.txt": "mmcv>1.7,<2\nmmdet3d>=0.17", "a.py": "import mmcv.runner"}, []),
        ({"a.py": "from mmdet3d.core import bbox"}, []),
        ({"requirements.txt": "mmdet3d==0.11.0"}, ["mmdet3d before 0.14.0"]),
        ({"a.py": "import mmdet3d.core", "README.md": "pip install mmdet3d==0.17.1"}, []),
        ({"requirements.txt": "mmcv==1.0.5", "mmcv/__init__.py": ""}, []),
    ],
)
def test_a_release_that_compat_does_not_serve(scan, files, old):
    assert blocking(scan(files)) == old


def test_an_old_release_is_to_be_dealt_with_before_the_start(scan, command):
    scan({"train.py": "import mmcv.runner", "requirements.txt": "mmcv-full==1.3.5"})
    assert "only once you have dealt with mmcv before 1.3.6" in command("scan", ".")[1]


def test_a_notebooks_findings_have_their_cells(scan, command):
    cells = [
        "!pip install -q 'gsplat>=1'",
        "x = 1\nimport xfuser",
        "def (",
        "xfuser.start().cuda()",
    ]
    report = scan({"n.ipynb": notebook(*cells)}, "n.ipynb")
    assert [(each["cell"], each["line"], each["name"]) for each in report["findings"]] == [
        (2, 1, "gsplat"),
        (3, 2, "xfuser"),
        (4, 1, "n.ipynb"),
        (5, 1, ".cuda()"),
    ]
    assert report["findings"][1]["uses"][0]["cell"] == 5
    assert "n.ipynb:cell 3:2: xfuser" in command("scan", "n.ipynb")[1]


def test_the_headline_says_what_was_not_read(scan, command):
    files = {"a.py": "", "old.py": "print 1", "n.ipynb": notebook("def ("), "env/pyvenv.cfg": ""}
    assert scan(files)["headline"] == (
        "Read 1 Python file and 1 notebook, and found 0 blockers. "
        "Did not read 1 file, 1 notebook cell and 1 folder, which may hide more."
    )
    assert command("scan", ".")[1].count("Not read: ") == 3


def test_code_that_is_too_deep_to_follow_costs_only_its_own_file(scan):
    report = scan({"a.py": "x" + ".y()" * 900, "b.py": "import xfuser"})
    assert (named(report, "skipped"), blocking(report)) == (["a.py"], ["xfuser"])


def test_a_projects_own_copy_of_a_library_is_followed_and_not_served(scan, command):
    report = scan({"spconv/__init__.py": "import cupy", "a.py": "from spconv import own_layer"})
    assert (named(report, "fork"), named(report, "unserved")) == (["spconv"], [])
    assert blocking(report) == ["cupy"]
    assert "--only spconv" in command("scan", ".")[1]


SDE_STEPS = """
    def renamed(sigmas, x, v):
        if v is not None:
            prev_latents_mean = x + sigmas[1] * v
        log_probs = density(prev_latents_mean)

    class FlowMatchSDEDiscreteScheduler(Euler):
        def sample_previous_step(self, x, v):
            prev_sample_mean = x + self.sigmas[1] * v
            log_prob = -prev_sample_mean**2

    def ddim_step_with_logprob(self, x, sigma):
        prev_sample_mean = x * self.alphas_cumprod
        log_prob = -prev_sample_mean**2 / sigma

    def train(sigmas, x, v):
        log_prob, prev_sample_mean = renamed(sigmas, x, v)
"""


def test_a_projects_own_sde_step_is_pointed_to_ours_and_blocks_nothing(scan, command):
    report = scan({"sampling.py": SDE_STEPS})
    assert named(report, "scheduler") == ["renamed", "FlowMatchSDEDiscreteScheduler"]
    assert ["same signatures" in each["detail"] for each in report["findings"]] == [False, True]
    status, text, _ = command("scan", ".", "--check")
    assert status == 0
    assert "sampling.py:1: renamed can give way to compat.scheduler." in text


def test_the_neighbours_of_an_installed_package_are_not_its_copies(scan):
    files = {f"site-packages/{name}/__init__.py": "import spconv" for name in ("net", "spconv")}
    report = scan(files, "site-packages/net")
    assert (named(report, "fork"), named(report, "served")) == ([], ["spconv"])


PROGRAM = {
    "my project/tools/train.py": "import net.model\nif __name__ == '__main__': print('started')",
    "my project/tools/plot.py": "import kaolin",
    "my project/setup.py": "CUDAExtension('net.pool_ext', ['pool.cu'])",
    "my project/net/__init__.py": "",
    "my project/net/model.py": """
        import gsplat
        from . import pool_ext
        try: import natten
        except ImportError: natten = None
        if natten: natten.warm_up()
        try: import deep_ep
        except ImportError: pass
        def f(): gsplat.draw(pool_ext.pool(), gsplat.draw()), deep_ep.send()
        def g():
            import xfuser
            xfuser.a(), xfuser.b(), xfuser.c(), xfuser.d()
    """,
}


def test_the_causes_are_ranked_and_the_details_wait_for_a_request(scan, command):
    report = scan(PROGRAM, "my project")
    assert blocking(report) == ["gsplat", "net.pool_ext", "deep_ep", "xfuser", "kaolin"]
    assert [each["stops_the_start"] for each in report["causes"][:3]] == [True, True, False]
    short, long = [command("scan", "my project", *flags)[1] for flags in ([], ["--details"])]
    assert short.splitlines()[2].startswith("1. gsplat")
    assert short.count("Next: ") == 5
    assert ("natten.warm_up()" in short, "natten.warm_up()" in long) == (False, True)


AS_A_MODULE = {"p/app/__init__.py": "import gsplat", "p/app/model.py": ""}
AS_A_MODULE["p/app/__main__.py"] = "from . import model\nprint('started')"


@pytest.mark.parametrize(("files", "folder"), [(PROGRAM, "my project"), (AS_A_MODULE, "p")])
def test_the_command_starts_the_program(scan, files, folder):
    line = scan(files, folder)["command"].replace(" --device cpu", "")  # That would load torch.
    shell = f'compat() {{ "$PYTHON" -m compat "$@"; }}; {line}'
    environment = os.environ | {"PYTHON": sys.executable}
    done = subprocess.run(["sh", "-c", shell], capture_output=True, env=environment, timeout=60)
    assert done.stdout == b"started\n", done.stderr


@pytest.mark.parametrize("source", ["import triton", "import gsplat\ngsplat.set_up()"])
def test_the_report_says_when_no_stand_in_would_start_the_program(scan, command, source):
    assert "--unbuilt" not in scan({"train.py": source})["command"]
    assert f"only once you have dealt with {source.split()[1]}" in command("scan", ".")[1]


def test_what_no_stand_in_helps_with_comes_first(scan):
    source = "import gsplat, triton\ndef f(): gsplat.draw(), gsplat.draw()"
    assert blocking(scan({"train.py": source})) == ["triton", "gsplat"]


def test_a_check_of_the_device_comes_before_a_package_that_lets_the_program_start(scan):
    source = "def f():\n assert x.device.type == 'cuda'\n import gsplat\n gsplat.draw()"
    assert blocking(scan({"train.py": source})) == ["device.type", "gsplat"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(attributes)

    def handle_data(self, data):
        self.text += data


def test_the_page_stands_alone_and_keeps_names_and_lines_as_text(project, command):
    line = "gsplat.draw('</pre><script>alert(1)</script>{{ 7 * 7 }}')"
    root = project({"<img src=x>\x1b\udcff.py": f"import gsplat\n{line}", "<i>.py": "print 1"})
    assert command("scan", ".", "--html", "report.html", "--check")[0] == 1
    page = Page((root / "report.html").read_text("utf-8"))
    assert page.tags.isdisjoint({"script", "img", "i", "link"})
    assert {value for name, value in page.attributes if name in ("href", "src")} == {"#cause-1"}
    for text in (line, r"<img src=x>\x1b\udcff.py:1", "<i>.py:1", "compat run", "1. gsplat"):
        assert text in page.text


def test_a_page_that_cannot_be_written_is_one_line(project, command):
    project({"a.py": ""})
    status, _, errors = command("scan", ".", "--html", "absent/report.html")
    assert (status, errors.count("\n"), "cannot write the report" in errors) == (1, 1, True)
