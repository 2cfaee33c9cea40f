"""The code in the README and the manual runs, assertions included, and their links resolve."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_in(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


@pytest.mark.parametrize("page", list(filter(code_in, PAGES)), ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text(code_in(page), encoding="utf-8")
    assert "revertase" in code_in(page)
    runpy.run_path(str(script), run_name="__main__")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_to_files(page):
    targets = re.findall(
        r"\]\((?!https?:)([^)#]+)", re.sub(r"`[^`]*`", "", page.read_text("utf-8"))
    )
    assert [target for target in targets if not (page.parent / target).exists()] == []
