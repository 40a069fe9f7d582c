"""The table of moved classes, and the import hook that reads it."""

import pkgutil
import subprocess
import sys

from cvxagg.old_homes import MOVED

MOVES = """
import pickle, sys
import cvxagg

homes = "cvxagg.errors", "cvxagg.gone", "cvxagg.gone_too.with_its_package"
cvxagg.old_homes.MOVED.update({f"{home}.Old": "cvxagg.tables.Table" for home in homes})
import cvxagg.errors

assert "cvxagg.tables" not in sys.modules
assert cvxagg.errors.InfeasibleError and not hasattr(cvxagg.errors, "Other")
for home in homes:
    assert pickle.loads(f"c{home}\\nOld\\n.".encode()) is cvxagg.tables.Table
"""


def test_a_class_is_found_whether_its_old_module_stays_or_goes():
    subprocess.run([sys.executable, "-c", MOVES], check=True)


def test_each_old_name_leads_to_the_new_one():
    assert [
        old for old, new in MOVED.items() if pkgutil.resolve_name(old) is not pkgutil.resolve_name(new)
    ] == []
