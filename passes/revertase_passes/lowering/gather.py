"""Turn a stencil's scatter into a gather.

The adjoint of `y[j] = x[j - 1] + x[j + 1]` adds to `dx[j - 1]` and `dx[j + 1]`, so each iteration
reloads what an earlier one stored, and no vector can hold two of them. Here the leading amount
waits in a register until the trailing accumulation reaches the same element.
"""

from functools import reduce

from revertase_passes.analysis.nests.accesses import Access
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.types import I64
from revertase_passes.ir.values import Function, Instruction, Value, i64, zero
from revertase_passes.lowering.inner_loops import InnerLoop
from revertase_passes.rules.expressions import SUM_FLAGS

_WIDEST_STENCIL = 8

# Accumulations that meet the same elements, by how many values of the counter they are apart.
Row = dict[int, list[Access]]


def rows_of(inner: InnerLoop) -> list[Row]:
    """The groups of accumulations that overlap from one iteration to another."""
    rows: list[Row] = []
    for access in inner.accesses:
        stride = inner.stride(access) if access.is_accumulation else None
        if stride is None or stride.constant == 0:
            continue
        shifts = {stride * k: k for k in range(-_WIDEST_STENCIL, _WIDEST_STENCIL + 1)}
        for row in rows:
            first = row[0][0]
            distance = inner.forms.of(access.pointer) - inner.forms.of(first.pointer)
            if distance in shifts and first.instruction.callee is access.instruction.callee:
                row.setdefault(shifts[distance], []).append(access)
                break
        else:
            rows.append({0: [access]})
    return [row for row in rows if len(row) > 1]


def gather(inner: InnerLoop, row: Row, step: int) -> None:
    """`step` is the direction in which the counter runs."""
    body = inner.body
    trailing = min(shift * step for shift in row)
    by_lead = {shift * step - trailing: accesses for shift, accesses in row.items()}
    gone = {access.instruction for accesses in row.values() for access in accesses}
    body.remove(gone)
    last, reach = by_lead[0][0], max(by_lead)
    type, accumulator = last.instruction.operands[1].type, last.instruction.callee
    assert isinstance(accumulator, Function)

    builder, after = Builder.before_terminator(body), Builder.before_terminator(inner.exit)
    ends = [after.cast("ptrtoint", by_lead[k][0].pointer, I64) for k in (reach, 0)]
    element = after.binary("sdiv", after.sub(ends[0], ends[1]), i64(reach))
    waiting: list[Value] = []
    for lead in range(reach, -1, -1):
        amounts = [*(each.instruction.operands[1] for each in by_lead.get(lead, ())), *waiting]
        total = reduce(lambda a, b: builder.binary("fadd", a, b, flags=SUM_FLAGS), amounts)
        if lead:
            waiting = [builder.phi(type, "carried", (zero(type), inner.preheader), (total, body))]
            address = after.offset(last.pointer, after.mul(element, i64(lead)))
            added: Instruction = after.call(accumulator, (address, total))
        else:
            added = builder.call(accumulator, (last.pointer, total))
        added.metadata = dict(last.instruction.metadata)
