"""Checks many random programs, and logs each outcome. It carries on where its log ends.

python tests/programs/campaign.py run LOG --count 5000
python tests/programs/campaign.py summary LOG...
python tests/programs/campaign.py retry NUMBER
python tests/programs/campaign.py shrink NUMBER

With `--second-order` before the command, it checks second derivatives, of the programs that suit.
"""

import argparse
import faulthandler
import gc
import hashlib
import json
import multiprocessing
import signal
import subprocess
import time
import traceback
from collections import Counter, defaultdict
from dataclasses import asdict
from pathlib import Path

from dual_numbers import Unfit
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis.database import InMemoryExampleDatabase
from kernel_checks import check
from kernel_generator import entropy, numbered_program, programs
from second_order import check_second_derivative, suits_second_order

import revertase as rv

PROGRAMS_PER_WORKER = 250  # compiled code is never freed
CPU_SECONDS_PER_PROGRAM = 90


def read(log):
    """The last entry for each program, by number."""
    lines = log.read_text().splitlines() if log.exists() else []
    return {entry["number"]: entry for entry in map(json.loads, lines)}


def append(log, entry):
    with log.open("a") as file:
        print(json.dumps(entry), file=file)


def check_second_order(program):
    """Like `check`. The program's own draw of modes chooses the outer one."""
    if not suits_second_order(program):
        return []
    outer = rv.Forward if program.forward == "Forward" else rv.Reverse
    try:
        return [check_second_derivative(program, outer)]
    except Unfit:
        return []


def work(check, log, numbers, commit, deadline):
    faulthandler.enable()
    gc.set_threshold(100_000, 20, 100)  # compiling makes many objects, and few die young
    for number in numbers:
        if time.time() > deadline:
            return
        start, program = time.process_time(), numbered_program(number)
        digest = hashlib.sha256(program.source.encode()).hexdigest()[:16]
        entry = {"number": number, "commit": commit, "digest": digest, **asdict(program)}
        append(log, {**entry, "outcome": "crashed"})  # stands unless another follows
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS_PER_PROGRAM)  # ends the process
        try:
            entry["lengths"] = check(program)
            entry["outcome"] = "passed" if entry["lengths"] else "unfit"
        except Exception as error:
            reason = repr(error)[:150]
            entry.update(outcome="failed", reason=reason, error=traceback.format_exc())
        append(log, {**entry, "seconds": round(time.process_time() - start, 2)})


def run(options):
    deadline = time.time() + 60 * options.minutes
    commit = subprocess.check_output(
        ["git", "describe", "--always", "--dirty"], cwd=Path(__file__).parent, text=True
    ).strip()
    while time.time() < deadline:
        done = read(options.log)
        numbers = [n for n in range(options.first, options.first + options.count) if n not in done]
        if not numbers:
            break
        arguments = (options.check, options.log, numbers[:PROGRAMS_PER_WORKER], commit, deadline)
        worker = multiprocessing.get_context("spawn").Process(target=work, args=arguments)
        worker.start()
        worker.join()
        if worker.exitcode and len(read(options.log)) == len(done):
            raise SystemExit("the worker ended before it tried a program")


def summary(options):
    entries = [entry for log in options.logs for entry in read(log).values()]
    passed = {entry["digest"]: entry for entry in entries if entry["outcome"] == "passed"}
    faults = defaultdict(list)
    for entry in entries:
        if entry["outcome"] in ("failed", "crashed"):
            faults[entry["commit"], entry.get("reason", entry["outcome"])].append(entry["number"])
    for (commit, reason), numbers in faults.items():
        print(commit, reason, *numbers[:10], "..." * (len(numbers) > 10))
    print(dict(Counter(entry["outcome"] for entry in entries)))
    print(f"{len(passed)} distinct kernels passed, of them:")
    print(f"  {sum(entry['is_public'] for entry in passed.values())} through autodiff")
    print(f"  {sum(max(entry['lengths']) >= 17 for entry in passed.values())} with n >= 17")
    print(f"{sum(entry.get('seconds', 0) for entry in entries) / 60:.0f} CPU minutes")


def retry(options):
    program = numbered_program(options.number)
    print(program.source, {**asdict(program), "source": ...}, sep="\n")
    print("right at lengths", options.check(program))


def shrink(options):
    @settings(
        database=InMemoryExampleDatabase(),
        phases=[Phase.reuse, Phase.shrink],
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    @given(programs())
    def is_right(program):
        options.check(program)

    try:
        is_right.hypothesis.fuzz_one_input(entropy(options.number))
    except Exception:  # now it is in the database
        is_right()
    print("this program passes")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "--second-order",
        dest="check",
        action="store_const",
        const=check_second_order,
        default=check,
    )
    commands = parser.add_subparsers(required=True)
    parsers = {each: commands.add_parser(each.__name__) for each in (run, summary, retry, shrink)}
    for command, each in parsers.items():
        each.set_defaults(command=command)
    parsers[run].add_argument("log", type=Path)
    parsers[run].add_argument("--first", type=int, default=0)
    parsers[run].add_argument("--count", type=int, default=5000)
    parsers[run].add_argument("--minutes", type=float, default=float("inf"))
    parsers[summary].add_argument("logs", type=Path, nargs="+")
    parsers[retry].add_argument("number", type=int)
    parsers[shrink].add_argument("number", type=int)
    options = parser.parse_args()
    options.command(options)


if __name__ == "__main__":
    main()
