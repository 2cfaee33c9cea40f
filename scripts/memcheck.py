"""Check that the derivatives of some kernels neither misuse nor leak memory.

    python scripts/memcheck.py scripts/memcheck_cases.py

Each file defines `CASES`, a list of objects like `memcheck_cases.Case`. A first process compiles
their derivatives into the disk cache and watches Numba's allocation counters. A second runs them
from that cache under valgrind, with every block of a tape in an allocation of its own. Each
gradient runs to its end, and then again and again under a rising tape limit, to fail at each
allocation in turn. A process that crashes is started again at the next case.
"""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

WORKER = Path(__file__).with_name("memcheck_worker.py")
SETTINGS = {
    "NUMBA_NRT_STATS": "1",
    "NUMBA_NUM_THREADS": "2",
    "NUMBA_THREADING_LAYER": "workqueue",
    "OPENBLAS_NUM_THREADS": "1",
    # The cache's key has the processor, and valgrind emulates one of its own. Version 3.19 lacks
    # an encoding of `vmovq` that LLVM uses, so there is no AVX.
    "NUMBA_CPU_NAME": "x86-64-v2" if platform.machine() == "x86_64" else "generic",
    "NUMBA_CPU_FEATURES": "",
}


def run_worker(options, done, prefix=(), extra=(), **settings):
    """Yields what it reports of each case that is not `done`, until it ends or crashes."""
    command = [*prefix, sys.executable, str(WORKER), "-k", options.k, *extra, *options.files]
    command += ["--modes", *options.modes, "--done", *done]
    environment = {**os.environ, **SETTINGS, "NUMBA_CACHE_DIR": options.cache, **settings}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as worker:
        running = None
        for report in map(json.loads, worker.stdout):
            running = report.get("starting")
            if not running:
                yield report
    if worker.returncode:
        fault = f"it ended with status {worker.returncode}"
        yield {"name": running or "the process", "faults": [fault], "has crashed": bool(running)}


def findings(log):
    """Valgrind's errors with generated code on their stack, which is code in no file.

    Arrays that leak are left to Numba's counters, which can compare them with the kernel's own.
    Numba itself leaks a bytes object for each exception that has run-time arguments.
    """
    for text in re.findall(r"<error>.*?</error>", log, re.DOTALL):
        error = ElementTree.fromstring(text)
        frames = error.find("stack").findall("frame")
        names = [frame.findtext("fn", "?") for frame in frames]
        is_numbas = "NRT_" in "".join(names) or "PyBytes_FromStringAndSize" in names
        is_excused = is_numbas and error.findtext("kind").startswith("Leak")
        if not is_excused and any(frame.find("obj") is None for frame in frames):
            what = error.findtext("what") or error.findtext("xwhat/text")
            yield f"{what} ({error.findtext('auxwhat') or ' < '.join(names)})"


def under_valgrind(options, done):
    log = Path(options.cache, "valgrind.xml")
    valgrind = ["valgrind", "--xml=yes", f"--xml-file={log}", "--num-callers=6", "--error-limit=no"]
    valgrind += ["--leak-check=full", "--show-leak-kinds=definite", "--fair-sched=yes"]
    valgrind += ["--keep-stacktraces=alloc", "--read-inline-info=no"]  # which saves time
    position, extra = 0, ["--log", str(log), *["--compile"] * options.compile]
    for report in run_worker(options, done, valgrind, extra, PYTHONMALLOC="malloc"):
        start, position = position, report.get("log size", position)
        report["faults"] += findings(log.read_bytes()[start:position].decode(errors="replace"))
        yield report
    if leaks := list(findings(log.read_bytes()[position:].decode(errors="replace"))):
        yield {"name": "at exit", "faults": leaks}


def recorded(name, stage, options):
    """The reports of a stage, which are also kept in the cache for `--resume`."""
    path = Path(options.cache, f"{name}.jsonl")
    with path.open("a+" if options.resume else "w+", buffering=1) as record:
        record.seek(0)
        reports = [json.loads(line) for line in record]
        yield from reports
        is_unfinished = True
        while is_unfinished:
            is_unfinished = False
            for report in stage(options, [each["name"] for each in reports]):
                print(json.dumps(report), file=record)
                reports.append(report)
                is_unfinished |= report.get("has crashed", False)
                yield report


def summarise(title, reports):
    """Prints as it goes, and returns whether all was well."""
    totals = Counter()
    for report in reports:
        for line in (*report["faults"], *filter(None, [report.get("skipped")])):
            print(f"{title}: {report['name']}: {line}", flush=True)
        verdict = "faulty" if report["faults"] else "skipped" if "skipped" in report else "clean"
        totals.update({verdict: 1, "failures": report.get("failures", 0)})
    print(
        f"{title}: {totals['clean']} clean, {totals['faulty']} faulty, {totals['skipped']} skipped;"
        f" {totals['failures']} allocations made to fail"
    )
    return not totals["faulty"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+")
    parser.add_argument("-k", default="", help="only cases whose name matches this expression")
    parser.add_argument("--cache", help="keep the compiled code here, for another run")
    parser.add_argument("--only", choices=("counters", "valgrind"), help="the latter needs --cache")
    parser.add_argument("--modes", nargs="+", choices=("reverse", "forward"), default=["reverse"])
    parser.add_argument("--resume", action="store_true", help="go on from the last run in --cache")
    parser.add_argument("--compile", action="store_true", help="under valgrind too, which is slow")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        options.cache = options.cache or temporary
        Path(options.cache).mkdir(parents=True, exist_ok=True)
        stages = {"counters": run_worker, "valgrind": under_valgrind}
        chosen = [options.only] if options.only else stages
        verdicts = [summarise(name, recorded(name, stages[name], options)) for name in chosen]
        return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
