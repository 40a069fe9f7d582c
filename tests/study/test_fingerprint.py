import runpy
import subprocess
import sys

import pytest

from cvxagg.study.fingerprint import fingerprint

SOURCE = """
import functools
from dataclasses import dataclass
import numpy as np
from scipy.optimize import minimize

STEPS = {"count": 10, "kinds": {"a", "b", "c"}, "start": np.zeros(3)}

def helper(x, rate=0.5):
    return helper(x - 1) if x else [rate * k for k in range(STEPS["count"])]

@functools.cache
def cached():
    return 7

@dataclass
class Method:
    order: int

    @property
    def power(self):
        return self.order**2

def make(shift):
    def solver(model):
        return minimize(helper, np.ones(2)), Method(1), shift, cached()
    return solver

solver = functools.partial(make(3))
"""


def of(source, tmp_path):
    (tmp_path / "entry.py").write_text(source)
    return fingerprint(runpy.run_path(str(tmp_path / "entry.py"))["solver"])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"count": 10', '"count": 11'),
        ('"c"', '"d"'),
        ("zeros(3)", "ones(3)"),
        ("rate=0.5", "rate=0.4"),
        ("rate * k", "rate + k"),
        ("return 7", "return 8"),
        ("order**2", "order**3"),
        ("make(3)", "make(4)"),
        ("np.ones(2)", "np.zeros(2)"),
    ],
)
def test_any_change_that_a_function_can_see_counts(old, new, tmp_path):
    assert of(SOURCE.replace(old, new), tmp_path) != of(SOURCE, tmp_path)


def test_comments_places_and_processes_do_not_count(tmp_path):
    moved = "# A comment.\n\nUNUSED = 1\n" + SOURCE
    moved += "from cvxagg.study.fingerprint import fingerprint\nprint(fingerprint(solver))"
    (tmp_path / "moved.py").write_text(moved)
    script = f"import runpy; runpy.run_path({str(tmp_path / 'moved.py')!r})"
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert printed.strip() == of(SOURCE, tmp_path)


def test_the_same_source_compiled_another_way_is_the_same(tmp_path):
    """Python compiles a method call on an imported name differently, though the function's text is equal."""
    function = "def solver(model):\n    return math.sqrt(2)\n"
    assert of("import math\n" + function, tmp_path) == of("math = __import__('math')\n" + function, tmp_path)


def test_source_counts_even_where_the_bytecode_is_the_same(tmp_path):
    assert of("solver = lambda model: 2 * 3", tmp_path) != of("solver = lambda model: 6", tmp_path)


def test_lambdas_on_one_line_are_told_apart(tmp_path):
    line = "both = [lambda m: m + 1, lambda m: (lambda: m + 2)]\nsolver = "
    assert of(line + "both[0]", tmp_path) == of("solver = lambda m: m+1", tmp_path)
    assert len({of(line + choice, tmp_path) for choice in ("both[0]", "both[1]", "both[1](0)")}) == 3


def test_a_file_edited_after_loading_does_not_speak_for_the_old_code(tmp_path):
    (tmp_path / "entry.py").write_text("solver = lambda model: 1")
    old = runpy.run_path(str(tmp_path / "entry.py"))["solver"]
    assert of("solver = lambda model: 22", tmp_path) != fingerprint(old)
