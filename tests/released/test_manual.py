"""Programs that follow the manual of a released version keep running."""

import re
from pathlib import Path

import pytest

MANUAL = Path(__file__).with_name("manual.md").read_text("utf-8")
PAGES = dict(section.split("\n", 1) for section in re.split(r"^## ", MANUAL, flags=re.MULTILINE)[1:])


@pytest.mark.parametrize("page", PAGES)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"^```python\n(.*?)^```", PAGES[page], re.DOTALL | re.MULTILINE)
    assert examples
    namespace = {"__name__": "__main__"}
    for number, code in enumerate(examples, 1):
        exec(compile(code, f"{page}, example {number}", "exec"), namespace)
