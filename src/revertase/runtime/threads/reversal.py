"""A parallel loop's reverse sweep, with no race.

Compiled code. Tasks whose footprints are apart write directly. Otherwise the cheaper way is taken:
all chunks at once, or the odd ones and then the even, which keeps a stencil's neighbours apart.
What is still contested goes to a copy per task, and the copies are added up in order. If a copy
would be large beside the work, or the sweep also reads there, its accesses are atomic.
"""

# mypy: warn-return-any=False

from revertase.host.aliases import Jitted
from revertase.runtime.intrinsics import compiled
from revertase.runtime.threads.contention import (
    ADD,
    BOUNDS,
    COUNT,
    FOOTPRINTS,
    HIGH,
    KIND,
    KINDS,
    LOW,
    MISALIGNED,
    SIZE,
    USE,
    extent,
    find_hulls,
    is_contested,
    overlap,
)
from revertase.runtime.threads.pool import JOB_HEADER, TASKS, available_threads, launch, share
from revertase.runtime.words import address_of, call, doubles, external, singles, stack, words
from revertase_passes.marks.parallel import Plan, Sweep

REVERSE_WORKER = "revertase_parallel_reverse_worker"
LAST_WAY = "revertase_parallel_last_way"  # which of the following the latest sweep used, as bits
DIRECT, PHASES, COPIES, ATOMICS, SERIAL = 0, 1, 2, 4, 8

# Costs, in the time that it takes to clear and add one element of a copy.
_ATOMIC_COST, _LAUNCH_COST = 8, 8192
_MOST_COPIED_BYTES = 2**30
_LINE = 128  # bytes that keep the writes of two threads out of one cache line

_PLAIN, _ATOMIC, _IS_SERIAL, _SUMS, _MERGE, _CARRIES = map(
    int, (Sweep.PLAIN, Sweep.ATOMIC, Sweep.IS_SERIAL, Sweep.SUMS, Sweep.MERGE, Sweep.CARRIES)
)
_SHIFT, _IS_ATOMIC = map(int, Plan)
_PLAN = len(Plan)
(_SWEEP, _RECORD, _HULLS, _FUNCTION, _VALUES, _PLANS, _TOTALS, _STEP, _JOB_SIZE) = range(
    JOB_HEADER, JOB_HEADER + 9
)
_BOTH, _ODD, _EVEN = -3, -2, -1  # steps; any other is the number of a footprint to add up

_worker, _last_way = address_of(REVERSE_WORKER), address_of(LAST_WAY)
_allocate, _free = external("PyMem_RawMalloc"), external("PyMem_RawFree")


@compiled
def _plan_of(job: int, task: int, footprint: int) -> int:
    fields = words(job)
    return fields[_PLANS] + 8 * _PLAN * (task * words(fields[_SWEEP])[FOOTPRINTS] + footprint)


@compiled
def _task_extent(job: int, task: int, footprint: int) -> tuple[int, int]:
    fields = words(job)
    return extent(fields[_SWEEP], fields[_RECORD], 2 * task, 2 * task + 2, BOUNDS * footprint)


@compiled
def _add(target: Jitted, source: Jitted, count: int) -> None:
    """Bounds are not tight, so an element that got nothing may not even be the shadow's."""
    for index in range(count):
        if source[index] != 0:
            target[index] += source[index]


@compiled
def _merge(sweep: int, target: int, source: int, count: int) -> None:
    """As `_add` for the addresses of `float`s, by a function of the derivative's."""
    for index in range(count):
        if singles(source)[index] != 0:
            call(
                words(sweep)[_MERGE], words(sweep)[_CARRIES], target + 4 * index, source + 4 * index
            )


@compiled
def _add_copies(job: int, footprint: int, first: int, end: int) -> None:
    """Add every task's copy, in the parts of the hull that these tasks are given."""
    fields = words(job)
    hull, tasks = words(fields[_HULLS] + 8 * BOUNDS * footprint), fields[TASKS]
    part = ((hull[HIGH] - hull[LOW]) // tasks | (_LINE - 1)) + 1
    for task in range(tasks):
        low, high = _task_extent(job, task, footprint)
        low, high = max(low, hull[LOW] + first * part), min(high, hull[LOW] + end * part)
        copy = low + words(_plan_of(job, task, footprint))[_SHIFT]
        if words(fields[_SWEEP])[KINDS + KIND * footprint + SIZE] == 8:
            _add(doubles(low), doubles(copy), (high >> 3) - (low >> 3))
        elif words(fields[_SWEEP])[_MERGE]:
            _merge(fields[_SWEEP], low, copy, (high >> 2) - (low >> 2))
        else:
            _add(singles(low), singles(copy), (high >> 2) - (low >> 2))


@compiled
def _run_tasks(job: int, first: int, end: int) -> None:
    fields = words(job)
    step, sweep = fields[_STEP], words(fields[_SWEEP])
    if step >= 0:
        _add_copies(job, step, first, end)
        return
    for task in range(end - 1, first - 1, -1):
        plan, sums = _plan_of(job, task, 0), fields[_TOTALS] + 8 * task * sweep[_SUMS]
        if step != _EVEN:
            for footprint in range(sweep[FOOTPRINTS]):
                shift = words(plan)[_PLAN * footprint + _SHIFT]
                if shift:
                    low, high = _task_extent(job, task, footprint)
                    for index in range((high >> 2) - (low >> 2)):
                        singles(low + shift)[index] = 0
            call(fields[_FUNCTION], fields[_VALUES], 2 * task + 1, sums, plan)
        if step != _ODD:
            call(fields[_FUNCTION], fields[_VALUES], 2 * task, sums, plan)


def reverse_worker(arguments: int, dimensions: int, steps: int, job: int) -> int:
    first, end = share(arguments, dimensions, job)
    _run_tasks(job, first, end)
    return 0


@compiled
def _copied_bytes(job: int, footprint: int) -> int:
    """What the copies of a footprint would take, or 0 if it should have none."""
    sweep, hulls = words(job)[_SWEEP], words(job)[_HULLS]
    kinds, hull = words(sweep), words(hulls + 8 * BOUNDS * footprint)
    if hull[MISALIGNED] or not 0 < hull[HIGH] - hull[LOW] < 2**47:  # loose bounds may overflow
        return 0
    for other in range(kinds[FOOTPRINTS]):
        if kinds[KINDS + KIND * other + USE] != ADD and overlap(sweep, hulls, footprint, other):
            return 0
    total = 0
    for task in range(words(job)[TASKS]):
        low, high = _task_extent(job, task, footprint)
        total += high - low + 2 * _LINE if low < high else 0
    cost = total // kinds[KINDS + KIND * footprint + SIZE]
    is_cheap = cost <= _ATOMIC_COST * hull[COUNT] + _LAUNCH_COST
    return total if is_cheap and total <= _MOST_COPIED_BYTES else 0


@compiled
def _cost(job: int, phases: int, contested: int) -> int:
    """Leaves a word per footprint at `contested`: 0 if it is not, its copied bytes, or -1."""
    fields, total = words(job), (phases - 1) * _LAUNCH_COST
    for footprint in range(words(fields[_SWEEP])[FOOTPRINTS]):
        if is_contested(fields[_SWEEP], fields[_RECORD], fields[_HULLS], footprint, phases):
            size = _copied_bytes(job, footprint)
            words(contested)[footprint] = size or -1
            count = words(fields[_HULLS])[BOUNDS * footprint + COUNT]
            total += size // 8 if size else _LAUNCH_COST + _ATOMIC_COST * count
    return total


@compiled
def _make_plans(job: int, contested: int, block: int) -> int:
    """Place the copies in `block`, if it is not null. Returns the ways that this needs."""
    fields, ways = words(job), DIRECT
    for footprint in range(words(fields[_SWEEP])[FOOTPRINTS]):
        size = words(contested)[footprint]
        for task in range(fields[TASKS] if size else 0):
            plan = words(_plan_of(job, task, footprint))
            low, high = _task_extent(job, task, footprint)
            if size < 0 or not block:
                is_misaligned = words(fields[_HULLS])[BOUNDS * footprint + MISALIGNED]
                ways |= SERIAL if is_misaligned or not words(fields[_SWEEP])[_ATOMIC] else ATOMICS
                plan[_IS_ATOMIC] = 1
            elif low < high:
                plan[_SHIFT] = (block - low + _LINE - 1) & -_LINE
                block += high - low + 2 * _LINE
                ways |= COPIES
    return ways


@compiled
def _run_in_parallel(job: int, threads: int) -> int:
    """Returns the ways that it used. If they include `SERIAL`, it has done nothing."""
    fields = words(job)
    footprints = words(fields[_SWEEP])[FOOTPRINTS]
    fields[_HULLS], fields[_PLANS] = (
        stack(BOUNDS * footprints),
        stack(_PLAN * footprints * fields[TASKS]),
    )
    find_hulls(fields[_SWEEP], fields[_RECORD], fields[_HULLS])
    contested, in_phases, ways = stack(footprints), stack(footprints), DIRECT
    cost = _cost(job, 1, contested)
    if cost > _LAUNCH_COST and _cost(job, 2, in_phases) < cost:
        contested, ways = in_phases, PHASES
    size = 0
    for footprint in range(footprints):
        size += max(words(contested)[footprint], 0)
    block = _allocate(size) if size else 0
    ways |= _make_plans(job, contested, block)
    if not ways & SERIAL:
        fields[_FUNCTION] = words(fields[_SWEEP])[_ATOMIC if ways & ATOMICS else _PLAIN]
        for step in range(_ODD, _EVEN + 1) if ways & PHASES else range(_BOTH, _BOTH + 1):
            fields[_STEP] = step
            launch(_worker(), job, threads)
        for footprint in range(footprints if block else 0):
            fields[_STEP] = footprint
            if words(contested)[footprint] > 32 * _LAUNCH_COST:
                launch(_worker(), job, threads)
            elif words(contested)[footprint] > 0:
                _run_tasks(job, 0, fields[TASKS])
    _free(block)
    return ways


def reverse(sweep: int, values: int, record: int, sums: int) -> int:
    tasks, described = words(record)[0], words(sweep)
    outputs, plans = described[_SUMS], stack(_PLAN * described[FOOTPRINTS] * tasks)
    job, totals, ways = stack(_JOB_SIZE), stack(outputs * tasks), SERIAL
    if tasks == 1:
        call(described[_PLAIN], values, 0, totals, plans)
    else:
        fields, threads = words(job), available_threads()
        fields[TASKS], fields[_SWEEP], fields[_RECORD] = tasks, sweep, record
        fields[_VALUES], fields[_TOTALS] = values, totals
        if threads > 1 and not described[_IS_SERIAL]:
            ways = _run_in_parallel(job, threads)
        if ways & SERIAL:
            fields[_FUNCTION], fields[_PLANS], fields[_STEP] = described[_PLAIN], plans, _BOTH
            _run_tasks(job, 0, tasks)
    words(_last_way())[0] = SERIAL if ways & SERIAL else ways
    for output in range(outputs):
        total = 0.0
        for task in range(tasks):
            total += doubles(totals)[task * outputs + output]
        doubles(sums)[output] = total
    return 0
