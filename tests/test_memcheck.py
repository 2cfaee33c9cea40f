"""Nothing leaks when an allocation fails, by Numba's counters. Valgrind is too slow to run here."""

import subprocess
import sys
from pathlib import Path

from revertase_passes.analysis.calls import Calls
from revertase_passes.analysis.ownership import releases_after
from revertase_passes.ir.parser import parse_module
from revertase_passes.request import External, Request, Role

SCRIPTS = Path(__file__).parents[1] / "scripts"


def test_only_a_leak_made_on_purpose_is_found():
    files = [SCRIPTS / f"memcheck_{name}.py" for name in ("cases", "faults")]
    options = ["--only", "counters", "-k", "^(ruled|pulled_back|leak)$"]
    command = [sys.executable, SCRIPTS / "memcheck.py", *options, *files]
    done = subprocess.run(command, capture_output=True, text=True)
    *faults, summary = done.stdout.splitlines()
    assert {line.split(": ")[1] for line in faults} == {"leak"}, done.stdout + done.stderr
    assert summary.startswith("counters: 2 clean, 1 faulty, 0 skipped;")
    assert int(summary.split("; ")[1].split()[0]) > 20
    assert done.returncode == 1


def owned(body):
    """The names of the handles to release at each call to `@fail`."""
    text = f"""
        declare ptr @new(i64)
        declare ptr @object(i64, ptr)
        declare void @retain(ptr)
        declare void @release(ptr)
        declare void @fail()
        define void @f(ptr %given, ptr %out, i1 %c) {{
        entry:
          {body}
          ret void
        }}"""
    roles = {"new": "allocate", "object": "allocate", "retain": "retain", "release": "release"}
    externals = {name: External(Role(role)) for name, role in roles.items()}
    function = parse_module(text).functions["f"]
    points = [each for each in function.instructions() if each.callee_name == "fail"]
    found = releases_after(
        points, function, Calls(Request(text, "f", "d", (), externals=externals)), ()
    )
    return [sorted(value.name for _, value in found[point]) for point in points]


def test_a_handle_is_owned_through_a_loop_and_until_it_is_stored():
    assert owned("""
          call void @retain(ptr %given)
          br label %loop
        loop:
          %old = phi ptr [ %given, %entry ], [ %new, %loop ]
          %new = call ptr @new(i64 8)
          call void @fail()
          call void @release(ptr %old)
          br i1 %c, label %loop, label %done
        done:
          call void @fail()
          store ptr %new, ptr %out
          call void @fail()
    """) == [["new", "old"], ["new"], []]


def test_rotated_buffers_are_all_owned():
    assert owned("""
          %a = call ptr @new(i64 8)
          %b = call ptr @new(i64 8)
          %d = call ptr @new(i64 8)
          call void @fail()
          %again = icmp eq ptr %given, null
          %a.1 = select i1 %c, ptr %a, ptr %b
          %a.2 = select i1 %again, ptr %d, ptr %a.1
          %b.1 = select i1 %c, ptr %b, ptr %d
          %b.2 = select i1 %again, ptr %a, ptr %b.1
          %d.1 = select i1 %c, ptr %d, ptr %a
          %d.2 = select i1 %again, ptr %b, ptr %d.1
          call void @release(ptr %a.2)
          call void @release(ptr %b.2)
          call void @release(ptr %d.2)
    """) == [["a", "b", "d"]]


def test_what_is_in_doubt_is_left_alone():
    assert owned("""
          %sure = call ptr @new(i64 8)
          %on_one_path = call ptr @new(i64 8)
          %half_written = call ptr @object(i64 8, ptr @release)
          %of_a_container = load ptr, ptr %out
          %either = call ptr @new(i64 8)
          call void @fail()
          %chosen = select i1 %c, ptr %either, ptr null
          call void @release(ptr %chosen)
          br i1 %c, label %path, label %done
        path:
          call void @release(ptr %on_one_path)
          br label %done
        done:
          call void @release(ptr %half_written)
          call void @release(ptr %of_a_container)
          call void @release(ptr %sure)
    """) == [["sure"]]
