"""Sparse Jacobians and Hessians: which pattern holds at a call, and which sweeps then give it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from scipy import sparse

from revertase.errors import NotDifferentiableError
from revertase.functional.colouring import Pattern
from revertase.functional.compression import Check, Scheme, schemes_for
from revertase.functional.compression import Compression as _Compression  # noqa: F401
from revertase.functional.dispatch.dispatcher import derive
from revertase.functional.sparsity import (
    Call,
    SparseFunction,
    as_pattern,
    check_one_argument,
    symmetric,
)
from revertase.functional.transform import Operation
from revertase.host.aliases import UserValue
from revertase.pickles import Reduction, reduction
from revertase.runtime.dependences.trace import Trace

AUTO = "auto"


class _Plan:
    """A pattern, and the ways to compute its entries. A later one serves if a rule is missing."""

    def __init__(self, pattern: Pattern, is_symmetric: bool, checks: Sequence[Check]) -> None:
        self.pattern = pattern
        schemes = schemes_for(pattern, is_symmetric and Check.NONE in checks)
        self._ways: list[tuple[Scheme, Check]] = [(each, c) for c in checks for each in schemes]

    def covers(self, other: Pattern) -> bool:
        return bool(self.pattern.shape == other.shape and not (other > self.pattern).nnz)

    def matrix(self, call: Call) -> Any:
        refusals, ways, pattern = [], self._ways, self.pattern
        for i, (scheme, check) in enumerate(ways):
            try:
                data = scheme.entries(call, check)
            except NotDifferentiableError as refusal:
                refusals.append(refusal)
            else:
                self._ways = ways[i:] + ways[:i]
                structure = pattern.indices.copy(), pattern.indptr.copy()
                return sparse.csr_array((data, *structure), shape=pattern.shape)
        raise refusals[-1]


class SparseJacobian(SparseFunction):
    """Called as `f` is, it returns a `csr_array` with an entry for each one in the pattern.

    A Jacobian's given pattern is checked by the numbers. Any other is checked by a trace, which is
    exact, and is turned into a pattern again only if it differs from the last.
    """

    def __init__(self, dense: UserValue, sparsity: UserValue) -> None:
        check_one_argument(dense)
        self._dense, self._is_hessian = dense, dense.transform.operation is Operation.HESSIAN
        self._given: _Plan | None = None
        self._latest: tuple[Trace, _Plan] | None = None
        self._is_traced = self._is_hessian  # for a given pattern; "auto" is always traced
        if not (isinstance(sparsity, str) and sparsity == AUTO):
            pattern = symmetric(as_pattern(sparsity)) if self._is_hessian else as_pattern(sparsity)
            # A kernel with outside state may run only once, so all its entries get the exact test.
            self._given = _Plan(pattern, self._is_hessian, (Check.QUICK, Check.EXACT))

    def __reduce__(self) -> Reduction:
        sparsity = self._given.pattern if self._given else AUTO
        return reduction("functional.sparse_jacobian", self._dense, sparsity)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Pickles of version 1 name this class and `_Compression`, and hold their attributes."""
        SparseJacobian.__init__(self, derive(state["_recipe"]), state["_pattern"])

    def __repr__(self) -> str:
        return f"<sparse {self._dense.__name__}>"

    def __call__(self, *args: object, **kwargs: object) -> Any:
        call = Call.to(self._dense, args, kwargs)
        if self._given is None:
            return self._traced_plan(call).matrix(call)
        plan = self._given
        if self._is_traced:
            self._is_traced = False  # unless this call shows that a trace can vouch for the pattern
            with suppress(NotDifferentiableError, MemoryError):
                plan = self._traced_plan(call)
                self._is_traced = plan is not self._given
        return plan.matrix(call)

    def _traced_plan(self, call: Call) -> _Plan:
        last, plan = self._latest or (None, None)
        if last and plan and call.trace().is_like(last):
            return plan
        found, trace = call.pattern()
        found = symmetric(found) if self._is_hessian else found
        if plan is None or not plan.covers(found):
            if self._given:
                if not self._given.covers(found):  # the user may know of zeros that a trace cannot
                    return self._given
                found = self._given.pattern
            elif plan and plan.pattern.shape == found.shape:
                both = as_pattern(plan.pattern + found)  # so that two paths may take turns
                found = both if both.nnz <= 2 * found.nnz else found
            plan = _Plan(found, self._is_hessian, (Check.NONE,))
        self._latest = trace, plan
        return plan
