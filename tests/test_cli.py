import subprocess
import sys

import pytest

from revertase import cli
from revertase_passes.pipeline import PASSES, Stage
from revertase_passes.request import Activity, Mode
from revertase_passes.request_file import write_request
from revertase_passes.request_from_names import request_from_names

SQUARE = """define i32 @square(ptr %out, double %x) {
entry:
  %y = fmul double %x, %x
  store double %y, ptr %out, align 8
  ret i32 0
}
"""


@pytest.fixture
def opt(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(arguments, source=SQUARE):
        (tmp_path / "in.ll").write_bytes(source.encode() if isinstance(source, str) else source)
        try:
            status = cli.main(["opt", *arguments.split()])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


def test_the_module_runs_and_lists_every_pass():
    command = [sys.executable, "-m", "revertase", "opt", "--list-passes"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert [line.split()[0] for line in lines] == list(PASSES)
    assert all(len(line.split()) > 1 for line in lines)


def test_crlf_reads_as_lf(opt, tmp_path):
    assert opt("in.ll") == (0, SQUARE, "")
    assert opt("in.ll -o out.ll", SQUARE.replace("\n", "\r\n")) == (0, "", "")
    assert (tmp_path / "out.ll").read_text() == SQUARE


def test_options_and_files_give_the_same_request_and_notes_become_comments(opt, monkeypatch):
    requests = []

    def run_passes(ir, names, request, observe):
        requests.append(request)
        observe(Stage("activity", ir, 0.0, "x is active\ny too"))
        return ir

    monkeypatch.setattr(cli.opt, "run_passes", run_passes)
    write_request(request_from_names(SQUARE, "square", ["x"], [], Mode.FORWARD, 2), "saved.json")
    by_options = opt("in.ll --entry square --active x --mode forward --width 2")
    assert by_options == (0, "; activity:\n; x is active\n; y too\n\n" + SQUARE, "")
    assert opt("in.ll --request saved.json") == by_options
    assert requests[0] == requests[1]
    assert requests[0].parameters[1].activity is Activity.ACTIVE


@pytest.mark.parametrize(
    ("arguments", "source", "status", "problem"),
    [
        ("", SQUARE, 2, "name a file"),
        ("in.ll --passes nope", SQUARE, 2, "no pass 'nope'"),
        ("in.ll --active x", SQUARE, 2, "--active needs --entry"),
        ("missing.ll", SQUARE, 1, "missing.ll: No such file"),
        ("in.ll --request missing.json", SQUARE, 1, "missing.json: No such file"),
        ("in.ll --entry cube", SQUARE, 1, "no function @cube"),
        ("in.ll --entry square --width 0", SQUARE, 1, "at least 1"),
        ("in.ll", b"BC\xc0\xde", 1, "not text"),
        ("in.ll", SQUARE.replace("fmul", "fmull"), 1, "in.ll: line 3: expected an instruction"),
        ("in.ll", SQUARE.replace("i32 0", "i64 0"), 1, "not valid IR: in @square"),
        ("in.ll", SQUARE.replace("align 8", "align 3"), 1, "LLVM rejects it: line 4"),
        ("in.ll", SQUARE.replace("double %x)", "double nonnull %x)"), 1, "LLVM rejects it: Attr"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_an_error_is_one_line_and_writes_nothing(opt, tmp_path, arguments, source, status, problem):
    found, out, err = opt(f"{arguments} -o out.ll", source)
    assert (found, out, err.count("\n")) == (status, "", 1)
    assert problem in err
    assert not (tmp_path / "out.ll").exists()
