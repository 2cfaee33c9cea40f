"""The disk cache, between real processes. `cache_scenarios.py` has what each does."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

NEIGHBOUR = """
from numba import njit
SLOPE = {slope}

@njit
def scaled(x):
    return {factor} * x
"""

EXPECTED = {
    "inherited": 12.0,
    "forward": 12.0,
    "slow_paths": [[[5.0, 7.0], [2.0, 3.0]], [[4.0, 6.0], [4.0, 6.0]], ["length", 4], "refused"],
    "split": [24.0, [24.0, 16.0, 12.0], [12.0]],
    "rule": [True, 13.0, 2.0],
    "second_order": 12.0,
    "lapack": [[1.0, 0.0], [0.0, 0.5]],
    "implicit": 2.0,
    "container": [[3.0, 2.0], 2],
    "wide_jacobian": [40.0, 0.0, 1.0],
    "literal": [12.0, [4.0, None]],
    "changed_before_use": 3.0,
}


def start(folder, *scenarios, **variables):
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1", **variables}
    environment.pop("NUMBA_CACHE_DIR", None)
    command = [sys.executable, os.fspath(folder / "scenarios.py"), *scenarios]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def finish(process):
    output, _ = process.communicate()
    assert process.returncode == 0
    return json.loads(output)


def run(folder, *scenarios, **variables):
    return finish(start(folder, *scenarios, **variables))


def project(folder):
    shutil.copy(Path(__file__).with_name("cache_scenarios.py"), folder / "scenarios.py")
    (folder / "neighbour.py").write_text(NEIGHBOUR.format(slope=10.0, factor=1.0))
    return folder


def entries(folder):
    return sorted(folder.glob("__pycache__/*.rvc*"))


@pytest.fixture(scope="module")
def first_runs(tmp_path_factory):
    folder = project(tmp_path_factory.mktemp("cached"))
    names = [*EXPECTED, "embedded", "inlined", "address"]
    # In another order, Numba gives its own symbols other numbers.
    return folder, run(folder, *names), run(folder, *reversed(names))


@pytest.fixture
def warm(first_runs, tmp_path):
    return shutil.copytree(first_runs[0], tmp_path / "moved")


@pytest.mark.slow
def test_a_second_process_gets_the_same_and_compiles_nothing(first_runs):
    _, cold, second = first_runs
    for runs in (cold, second):
        assert {name: runs[name]["value"] for name in EXPECTED} == EXPECTED
        assert [runs[name]["warnings"] for name in EXPECTED] == [[]] * len(EXPECTED)
        assert runs["slow_paths"]["printed"] == "steps 2\n" * 2
    assert all(cold[name]["compiled"] for name in EXPECTED)
    assert {name: second[name]["compiled"] for name in EXPECTED} == dict.fromkeys(EXPECTED, 0)

    for runs in (cold, second):  # what holds an address is never stored
        for name, value in (("embedded", 24.0), ("inlined", 12.0)):
            assert runs[name]["value"] == value
            assert 'Cannot cache compiled function "caller"' in runs[name]["warnings"][0]
        assert runs["address"]["value"] == 6.0 and runs["address"]["compiled"]
        assert "`pointer` is a C function" in runs["address"]["warnings"][0]


@pytest.mark.slow
def test_an_edit_to_another_file_is_seen_and_no_more(warm):
    (warm / "neighbour.py").write_text(NEIGHBOUR.format(slope=20.0, factor=2.0))
    found = run(warm, "embedded", "inherited", "rule", "lapack", "changed_after_numba_compiled")
    assert [found[name]["value"] for name in ("embedded", "inherited")] == [48.0, 24.0]
    assert found["rule"]["value"] == [True, 23.0, 2.0]
    assert found["lapack"]["compiled"] == 0
    # There is an entry for the new value, but Numba's code has the old.
    assert found["changed_after_numba_compiled"]["value"] == "`SCALE` has changed"


@pytest.mark.slow
def test_damaged_entries_are_compiled_again(warm):
    damage = [lambda b: b[: len(b) // 2], lambda b: b[:-900] + bytes(64) + b[-836:], lambda b: b""]
    for i, file in enumerate(f for f in entries(warm) if "scaled" not in f.name):
        file.write_bytes(damage[i % 3](file.read_bytes()))
    names = ["inherited", "forward", "second_order"]
    found = run(warm, *names, "changed_after_loading")
    assert all(found[name]["value"] == 12.0 and found[name]["compiled"] for name in names)
    assert found["changed_after_loading"]["value"] == [3.0, 5.0, 5.0]


@pytest.mark.slow
def test_processes_may_fill_one_cache_at_once(tmp_path):
    folder = project(tmp_path)
    racing = [start(folder, "inherited", "forward") for _ in range(2)]
    results = [*map(finish, racing), run(folder, "inherited", "forward")]
    assert {each["value"] for found in results for each in found.values()} == {12.0}
    assert [each["compiled"] for each in results[-1].values()] == [0, 0]
    assert [file.suffix for file in entries(folder)] == [".rvc"] * 2


def test_it_works_where_nothing_can_be_written(tmp_path):
    folder = project(tmp_path)
    script = folder / "scenarios.py"
    script.write_text(script.read_text().replace("@njit(cache=True)", "@njit"))  # Numba would raise
    (folder / "__pycache__").touch()  # which stops even the superuser
    blocked = os.fspath(folder / "__pycache__" / "home")
    found = run(folder, "changed_before_use", HOME=blocked, XDG_CACHE_HOME=blocked)
    assert found["changed_before_use"]["value"] == 3.0
    assert "no directory is writable" in found["changed_before_use"]["warnings"][0]
