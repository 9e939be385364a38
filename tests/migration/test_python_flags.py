"""`compat run` starts a program as `python` or the shell would."""

import signal
import subprocess
import sys

import pytest

from compat.cli._arguments import parser

RUN = [sys.executable, "-m", "compat", "run", "--device", "cpu"]
SHOW = """
import sys
print(__name__, sys.argv, sys.orig_argv[1:], sys.path, sys.flags, sys.warnoptions, sys._xoptions)
print(sys.stdout.write_through)
sys.exit(3)
"""


def outcome(*command):
    done = subprocess.run(command, input=SHOW, capture_output=True, text=True, timeout=120)
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize(
    "words",
    [
        ["-c", SHOW, "--trace", "--", "-u"],
        ["-uOO", "-W", "error", "-Xutf8", "tools/show.py", "-c"],
        ["-Bmtools.show", "--device", "npu"],
        ["-u", "-", "a"],
        ["tools"],
    ],
    ids=["code", "flags", "module", "stdin", "folder"],
)
def test_pythons_flags_mean_what_they_mean_to_python(project, words):
    project({"tools/show.py": SHOW, "tools/__main__.py": SHOW})
    plain = outcome(sys.executable, *words)
    assert plain[0] == 3
    assert outcome(*RUN, *words) == plain


@pytest.mark.parametrize(
    ("line", "flags", "program"),
    [
        ("-u --dev cpu -X dev a.py --trace", "-u -X dev", "a.py --trace"),
        ("-m --device cpu pkg -u", "-m pkg", "-u"),
        ("--device=cpu -um pkg -- x", "-um pkg", "-- x"),
        ("--device cpu -- -odd.py", "", "-odd.py"),
        (
            "--device cpu --check-hash-based-pycs never a.py",
            "--check-hash-based-pycs never",
            "a.py",
        ),
    ],
)
def test_our_options_and_pythons_may_be_mixed(line, flags, program):
    parsed = parser().parse_args(["run", *line.split()])
    assert (parsed.device, parsed.trace) == ("cpu", False)
    assert (parsed.python_flags, parsed.program) == (flags.split(), program.split())


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["-uI", "-c", "pass"], "-I would keep compat out"),
        ([sys.executable, "-E", "a.py"], "-E would keep compat out"),
        (["--extension", "a=b", "--extension", "a=c", "-c", "pass"], "a already has another port"),
        (["--extension", "a=absent.py", "-c", "pass"], "absent.py: no such file"),
        (["--own", "a", "--not-own", "a", "-c", "pass"], "a cannot be both"),
    ],
)
def test_what_would_mislead_is_refused_in_one_line(project, words, cause):
    project({})
    status, _, errors = outcome(*RUN, *words)
    (line,) = errors.splitlines()
    assert status == 1
    assert cause in line


@pytest.mark.parametrize("name", ["PIPE", "XFSZ"])
def test_a_signal_that_python_ignores_still_ends_a_shell_script(project, name):
    root = project({"job.sh": f"#!/bin/sh\nulimit -c 0\nkill -{name} $$\necho survived"})
    (root / "job.sh").chmod(0o755)
    assert outcome(*RUN, "./job.sh") == (-signal.Signals[f"SIG{name}"], "", "")
