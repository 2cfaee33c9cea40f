"""Checks many random programs, and logs each outcome. It carries on where its log ends.

python tests/programs/campaign.py run LOG --count 3000 --jobs 2
python tests/programs/campaign.py run LOG --count 200 --at-limit
python tests/programs/campaign.py summary LOG...
python tests/programs/campaign.py retry NUMBER...
python tests/programs/campaign.py shrink NUMBER

A program's number decides its kind and its route. `run` ends with the summary, and both exit with 1
unless every program passed or was unfit. With `--at-limit` each tape runs out, and a program that
is not then checkpointed is unfit. With `--all-vectors`, every loop that may run in vectors does,
at a width that the number decides too.
"""

import argparse
import faulthandler
import gc
import hashlib
import json
import multiprocessing
import re
import resource
import signal
import subprocess
import time
import traceback
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis.database import InMemoryExampleDatabase
from kernel_checks import Disputed, check
from kernel_generator import SECOND_ORDER_ROUTES, entropy, numbered_program, plan, programs
from small_limits import check_at_limit
from vectoriser_controls import wherever_legal, widths_in_use

import revertase as rv

KIB_PER_WORKER = 1 << 20  # compiled code is never freed, so a larger worker is replaced
CPU_SECONDS_PER_PROGRAM = 90
SECONDS_PER_PROGRAM = 600  # a deadlock takes no CPU
ERRORS = {  # the first that fits names the outcome
    Disputed: "disputed",
    AssertionError: "wrong",
    rv.InternalError: "raised",
    rv.RevertaseError: "refused",
}
FAULTS = ("wrong", "refused", "raised", "disputed", "crashed")
OUTCOMES = ("passed", "unfit", *FAULTS)


def read(log):
    """The last entry for each program, by number. One that is only "started" was interrupted."""
    entries = {}
    for line in log.read_text().splitlines() if log.exists() else []:
        with suppress(json.JSONDecodeError):  # a writer was killed
            entry = json.loads(line)
            entries[entry["number"]] = entry
    return entries


def append(log, entry):
    """In one write, which other workers cannot split, and after any unfinished line."""
    with log.open("ab", buffering=0) as file:
        file.write(f"\n{json.dumps(entry)}".encode())


def vectors_for(number, all_vectors):
    return wherever_legal(128 << number % 3) if all_vectors else nullcontext()


def outcome_of(program, check=check):
    try:
        with widths_in_use() as widths:
            lengths = check(program)
    except Exception as error:
        outcome = next((name for cls, name in ERRORS.items() if isinstance(error, cls)), "raised")
        reason = " ".join(f"{type(error).__name__}: {error}".split())[:150]
        return {"outcome": outcome, "reason": reason, "error": traceback.format_exc()}
    return {"outcome": "passed" if lengths else "unfit", "lengths": lengths, "widths": widths}


def work(log, numbers, commit, deadline, check=check, all_vectors=False):
    faulthandler.enable()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # so that Ctrl-C is told from a crash
    gc.set_threshold(100_000, 20, 100)  # compiling makes many objects, and few die young
    for number in numbers:
        start, program = time.process_time(), numbered_program(number, *plan(number))
        digest = hashlib.sha256(program.source.encode()).hexdigest()[:16]
        entry = {"number": number, "commit": commit, "digest": digest, **asdict(program)}
        append(log, {**entry, "outcome": "started"})
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS_PER_PROGRAM)  # each ends the process
        signal.alarm(SECONDS_PER_PROGRAM)
        with vectors_for(number, all_vectors):
            entry |= outcome_of(program, check)
        append(log, {**entry, "seconds": round(time.process_time() - start, 2)})
        size = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        if time.time() > deadline or size > KIB_PER_WORKER:
            return


def unfinished(log, numbers):
    done = {number for number, entry in read(log).items() if entry["outcome"] != "started"}
    return [number for number in numbers if number not in done]


def supervise(log, numbers, commit, deadline, work=work):
    """Runs one worker after another until these programs are done, and logs each crash."""
    while numbers and time.time() < deadline:
        arguments = (log, numbers, commit, deadline)
        worker = multiprocessing.get_context("spawn").Process(target=work, args=arguments)
        worker.start()
        worker.join()
        left = unfinished(log, numbers)
        last = read(log).get(left[0]) if left else None
        if last and worker.exitcode not in (0, -signal.SIGINT, -signal.SIGTERM):
            append(log, {**last, "outcome": "crashed", "reason": f"status {worker.exitcode}"})
            del left[0]
        elif worker.exitcode:  # as after Ctrl-C
            raise SystemExit(f"a worker ended with status {worker.exitcode}")
        numbers = left


def run(options):
    deadline = time.time() + 60 * options.minutes
    commit = subprocess.check_output(
        ["git", "describe", "--always", "--dirty"], cwd=Path(__file__).parent, text=True
    ).strip()
    numbers = unfinished(options.log, range(options.first, options.first + options.count))
    shares = [numbers[job :: options.jobs] for job in range(options.jobs)]
    task = partial(
        work, check=check_at_limit if options.at_limit else check, all_vectors=options.all_vectors
    )
    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(lambda share: supervise(options.log, share, commit, deadline, task), shares))
    summary(argparse.Namespace(logs=[options.log]))


def ran_in_vectors(entry):
    """Whether the program passed with a vectorised loop, and with more items than one group has."""
    return any(width < n for width in entry.get("widths", ()) for n in entry["lengths"])


def print_table(entries, column):
    groups = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry[column]):
        groups[entry[column]].append(entry)
    print(f"\n{column:12}", *(f"{name:>8}" for name in ("all", *OUTCOMES, "vectors", "CPU s")))
    for name, group in {**groups, "all": entries}.items():
        counts = Counter(entry["outcome"] for entry in group)
        mean = sum(entry.get("seconds", 0) for entry in group) / len(group)
        vectors = sum(map(ran_in_vectors, group))
        cells = (len(group), *(counts[outcome] for outcome in OUTCOMES), vectors, f"{mean:.2f}")
        print(f"{name:12}", *(f"{cell:>8}" for cell in cells))


def summary(options):
    entries = [entry for log in options.logs for entry in read(log).values()]
    entries = [entry for entry in entries if entry["outcome"] in OUTCOMES]
    if not entries:
        raise SystemExit("no program has been checked")
    faults = defaultdict(list)
    for entry in entries:
        if entry["outcome"] in FAULTS:
            cause = re.sub(r" (with n =|Mismatched).*", "", entry["reason"])
            faults[entry["commit"], entry["kind"], entry["outcome"], cause].append(entry["number"])
    for key, numbers in sorted(faults.items()):
        print(*key, "|", *sorted(numbers)[:10], "..." * (len(numbers) > 10))
    print_table(entries, "kind")
    print_table(entries, "route")
    passed = [entry for entry in entries if entry["outcome"] == "passed"]
    print(f"\n{len(passed)} programs passed, of them:")
    print(f"  {len({entry['digest'] for entry in passed})} distinct kernels")
    print(f"  {sum(entry['route'] != 'direct' for entry in passed)} through the public API")
    print(f"  {sum(entry['route'] in SECOND_ORDER_ROUTES for entry in passed)} at second order")
    print(f"  {sum(entry['may_refuse'] for entry in passed)} with a faulty rule, so may be refused")
    print(f"  {sum(max(entry['lengths']) >= 17 for entry in passed)} with n >= 17")
    vectors = sum(map(ran_in_vectors, passed))
    print(f"  {vectors} with a loop in vectors, which is {vectors / len(entries):.0%} of all tried")
    print(f"{sum(entry.get('seconds', 0) for entry in entries) / 60:.1f} CPU minutes")
    if faults:
        raise SystemExit(1)


def retry(options):
    for number in options.numbers:
        program = numbered_program(number, *plan(number))
        print(program.source, {**asdict(program), "source": ...}, sep="\n")
        with vectors_for(number, options.all_vectors):
            found = outcome_of(program, check_at_limit if options.at_limit else check)
        print(number, found["outcome"], found.get("error") or f"at lengths {found['lengths']}")


def shrink(options):
    @settings(
        database=InMemoryExampleDatabase(),
        phases=[Phase.reuse, Phase.shrink],
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    @given(programs(*plan(options.number)))
    def is_right(program):
        with vectors_for(options.number, options.all_vectors):
            check(program)

    try:
        is_right.hypothesis.fuzz_one_input(entropy(options.number))
    except Exception:  # now it is in the database
        is_right()
    print("this program passes")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    parsers = {each: commands.add_parser(each.__name__) for each in (run, summary, retry, shrink)}
    for command, each in parsers.items():
        each.set_defaults(command=command)
    for command in (run, retry, shrink):
        parsers[command].add_argument("--all-vectors", action="store_true")
    parsers[run].add_argument("log", type=Path)
    parsers[run].add_argument("--first", type=int, default=0)
    parsers[run].add_argument("--count", type=int, default=3000)
    parsers[run].add_argument("--jobs", type=int, default=1)
    parsers[run].add_argument("--minutes", type=float, default=float("inf"))
    for command in (run, retry):
        parsers[command].add_argument("--at-limit", action="store_true")
    parsers[summary].add_argument("logs", type=Path, nargs="+")
    parsers[retry].add_argument("numbers", type=int, nargs="+")
    parsers[shrink].add_argument("number", type=int)
    options = parser.parse_args()
    options.command(options)


if __name__ == "__main__":
    main()
