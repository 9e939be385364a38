"""Which code is told that it has a GPU does not hang on the name of its folder."""

import json
import sys

import pytest

RUN = ("-m", "compat", "run")
# This is what `torch.cuda.is_available()` answers by, and it needs no torch.
ASK = """
from compat.migration._run._own_code import caller_is_the_program
is_own = (lambda: caller_is_the_program())()
"""
REPORT = """
import app, built_here, by_conda, by_target, egg, loose, developed, space.theirs, space.mine, sys
modules = app, built_here, by_conda, by_target, egg, loose, developed, space.theirs, space.mine
print(*[module.__name__ for module in modules if module.is_own])
"""
ALWAYS = ["loose", "developed", "space.mine"]


@pytest.fixture
def owned(project, python, tmp_path):
    def built_from(folder):
        return json.dumps({"url": (tmp_path / folder).as_uri(), "dir_info": {}})

    root = project(
        {
            "env/lib/app/__init__.py": ASK,
            "env/lib/app/train.py": REPORT,
            "env/bin/app-train": REPORT,
            "env/lib/my_app-1.dist-info/RECORD": "app/__init__.py,,\napp/train.py,,\n"
            "../bin/app-train,,",
            "env/lib/built_here.py": ASK,
            "env/lib/built_here-1.dist-info/RECORD": "built_here.py,,",
            "env/lib/built_here-1.dist-info/direct_url.json": built_from("my clone"),
            "env/lib/by_conda.py": ASK,
            "env/lib/by_conda-1.dist-info/RECORD": "by_conda.py,,",
            "env/lib/by_conda-1.dist-info/direct_url.json": built_from("feedstock"),
            "env/lib/egg.py": ASK,
            "env/lib/egg-1.egg-info/installed-files.txt": "../egg.py",
            "site-packages/by_target/__init__.py": ASK,
            "site-packages/space/theirs.py": ASK,
            "site-packages/other-1.dist-info/RECORD": "by_target/__init__.py,,\nspace/theirs.py,,",
            "site-packages/space/mine.py": ASK,
            "site-packages/loose.py": ASK,
            "site-packages/developed.py": ASK,
            "site-packages/developed.egg-info/top_level.txt": "developed",
            "my clone/tools/train.py": REPORT,
            "train.py": REPORT,
        }
    )
    path = f"{root}/env/lib:{root}/site-packages"
    return lambda *words: python(*RUN, *words, path=path).stdout.split()


@pytest.mark.parametrize(
    ("start", "also"),
    [
        (["train.py"], []),
        (["-m", "app.train"], ["app"]),
        (["env/bin/app-train"], ["app"]),
        (["my clone/tools/train.py"], ["built_here"]),
    ],
)
def test_what_is_installed_is_a_library_unless_the_program_starts_from_it(owned, start, also):
    assert owned(*start) == [*also, *ALWAYS]


def test_the_user_has_the_last_word_and_the_longest_name_wins(owned):
    stated = ["--own", "by_conda,space", "--not-own", "loose,space.mine"]
    assert owned(*stated, "train.py") == ["by_conda", "developed", "space.theirs"]


def test_a_library_of_this_python_is_one_even_in_code_that_it_generates():
    from compat.migration._run._own_code import caller_is_the_program

    def answer_in(module):
        namespace = {"__name__": module, "ask": lambda: caller_is_the_program()}
        return eval("ask()", namespace)

    assert "pluggy" in sys.modules
    assert [answer_in(name) for name in ("pluggy", "torch.nn", "a_config")] == [False, False, True]
