"""The code in the README and the manual runs, assertions included, and the paths in them exist.

A page's `python` blocks run in order, as one script. A `py` block looks the same and is not run:
it is for code that needs a GPU or a cluster. A comment beside `print` is the line that it prints.
"""

import ast
import re
import runpy
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
PAGES = [
    *(ROOT / name for name in ("README.md", "CHANGELOG.md", "bench/README.md")),
    *sorted((ROOT / "docs").rglob("*.md")),
]
TOP_FOLDERS = (".ci", "bench", "docs", "examples", "passes", "scripts", "src", "tests")
# A page may leave these off the front of a path.
BASES = ("", "src", "src/revertase", "passes", "passes/revertase_passes")
# A word in an import, and the optional library that it calls for: `revertase.jax` needs JAX.
OPTIONAL = {
    name: name
    for name in ("dask", "jax", "matplotlib", "pandas", "pymc", "pytensor", "torch", "tqdm")
} | {"cuda": "numba_cuda", "distributed": "distributed", "rocket_fft": "rocket_fft"}


def name_of(page):
    return page.relative_to(ROOT).as_posix().removeprefix("docs/")


def blocks_in(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def missing_libraries(block):
    imports = (n for n in ast.walk(ast.parse(block)) if isinstance(n, ast.Import | ast.ImportFrom))
    words = {word for node in imports for word in re.findall(r"\w+", ast.unparse(node))}
    return sorted(OPTIONAL[w] for w in words & OPTIONAL.keys() if not find_spec(OPTIONAL[w]))


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(blocks_in, PAGES)), ids=name_of)
def test_the_code_runs(page, tmp_path, monkeypatch, capsys):
    """Without an optional library, a page runs as far as the block that imports it."""
    blocks = blocks_in(page)
    runnable = list(takewhile(lambda block: not missing_libraries(block), blocks))
    assert "revertase" in "".join(blocks)
    script = tmp_path / "page.py"
    script.write_text("\n".join(runnable), encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    with np.printoptions():  # a page may set them
        runpy.run_path(str(script), run_name="__main__")
    printed = capsys.readouterr().out.splitlines()
    shown = re.findall(r"^ *print\(.*\)  # (.*)", "".join(runnable), re.MULTILINE)
    assert [line for line in shown if line not in printed] == [], printed
    if len(runnable) < len(blocks):
        pytest.skip(f"needs {' and '.join(missing_libraries(blocks[len(runnable)]))}")


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_links_lead_to_files(page):
    targets = re.findall(
        r"\]\((?!https?:)([^)#]+)", re.sub(r"`[^`]*`", "", page.read_text("utf-8"))
    )
    assert [target for target in targets if not (page.parent / target).exists()] == []


def paths_in(text):
    """Those in backticks that name a folder or a source file, and those in shell commands."""
    prose = re.sub(r"^```.*?^```", "", text, flags=re.MULTILINE | re.DOTALL)
    spans = re.findall(r"`([^`]+)`", prose)
    commands = "".join(re.findall(r"^```sh\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
    words = re.findall(r"[\w./-]+", " ".join([*spans, commands]))
    rooted = [word for word in words if "/" in word and word.partition("/")[0] in TOP_FOLDERS]
    partial = [s for s in spans if re.fullmatch(r"[a-z_]+/([\w/]+(/|\.py|\.ll))?", s)]
    return sorted({*rooted, *partial})


def test_paths_are_told_from_other_code():
    text = "`a/b`, `DIR/lib/`, `model.py`, `host/`, `ir/x.py`, `cat src/y`\n```sh\n.ci/run z/\n```"
    assert paths_in(text) == [".ci/run", "host/", "ir/x.py", "src/y"]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_paths_that_it_names_exist(page):
    paths = paths_in(page.read_text("utf-8"))
    assert [p for p in paths if not any((ROOT / base / p).exists() for base in BASES)] == []
