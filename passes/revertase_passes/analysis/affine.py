"""Integers and addresses as polynomials over the values that cannot be looked into.

The address of `a[i + 1, j]` is `a + 8*columns + 8*columns*i + 8*j`, and subtracting that of
`a[i + 1, j - 1]` leaves the constant 8. Every atom is read as a signed integer, and a form equals
its value modulo 2**bits, so two values of one type with equal forms are equal, overflow or not.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from operator import mul

from revertase_passes.ir.values import Instruction, Value, int_of

Monomial = tuple[Value, ...]  # a product of atoms, in an arbitrary but fixed order

MAX_TERMS = 16
MAX_DEGREE = 4
_ARITHMETIC = frozenset({"add", "sub", "mul", "shl", "or", "xor"})
_TRANSPARENT = _ARITHMETIC | {"getelementptr", "sext", "zext", "trunc"}


class Affine:
    """A polynomial with 64-bit coefficients. A pointer's base is one of its atoms."""

    __slots__ = ("terms",)

    def __init__(self, terms: Iterable[tuple[Monomial, int]] = ()) -> None:
        sums: dict[Monomial, int] = {}
        for monomial, factor in terms:
            sums[monomial] = (sums.get(monomial, 0) + factor + 2**63) % 2**64 - 2**63
        self.terms = {monomial: factor for monomial, factor in sums.items() if factor}

    @classmethod
    def number(cls, number: int) -> Affine:
        return cls([((), number)])

    @classmethod
    def atom(cls, value: Value) -> Affine:
        return cls([((value,), 1)])

    @property
    def constant(self) -> int | None:
        """The number that this is, if it has no atoms."""
        return None if any(self.terms) else self.offset

    @property
    def offset(self) -> int:
        """Its term with no atoms."""
        return self.terms.get((), 0)

    @property
    def atoms(self) -> tuple[Value, ...]:
        """In no particular order."""
        return tuple(dict.fromkeys(atom for monomial in self.terms for atom in monomial))

    @property
    def base(self) -> Value | None:
        """The pointer that this is a number of bytes past, if it is an address."""
        pointers = [atom for atom in self.atoms if atom.type.is_pointer]
        is_address = len(pointers) == 1 and self.coefficient(pointers[0]).constant == 1
        return pointers[0] if is_address else None

    def coefficient(self, atom: Value) -> Affine:
        """What multiplies `atom`. It holds `atom` itself only if this is not linear in it."""
        return Affine(
            (monomial[: (at := monomial.index(atom))] + monomial[at + 1 :], factor)
            for monomial, factor in self.terms.items()
            if atom in monomial
        )

    def without(self, atom: Value) -> Affine:
        """This form with `atom` set to zero."""
        return Affine(term for term in self.terms.items() if atom not in term[0])

    @property
    def sign(self) -> int:
        """That of its term of highest degree: a guess at its own, as most atoms are positive."""
        return -1 if self.terms and self.terms[max(self.terms, key=len)] < 0 else 1

    def substituted(self, form_of: Callable[[Value], Affine]) -> Affine:
        """This form with the form of each atom in its place."""
        products = (
            reduce(mul, map(form_of, monomial), Affine.number(factor))
            for monomial, factor in self.terms.items()
        )
        return Affine(term for product in products for term in product.terms.items())

    def divided(self, divisor: Affine) -> tuple[Affine, Affine]:
        """A quotient and a remainder. Only a divisor of one term gives a quotient but zero."""
        quotient = []
        for atoms, size in divisor.terms.items() if len(divisor.terms) == 1 else ():
            for monomial, factor in self.terms.items():
                left = Counter(monomial)
                left.subtract(atoms)
                if min(left.values(), default=0) >= 0 and not (monomial and factor % size):
                    quotient.append((tuple(left.elements()), factor // size))
        return Affine(quotient), self - Affine(quotient) * divisor

    def __add__(self, other: Affine | int) -> Affine:
        return Affine([*self.terms.items(), *_form(other).terms.items()])

    def __neg__(self) -> Affine:
        return Affine((monomial, -factor) for monomial, factor in self.terms.items())

    def __sub__(self, other: Affine | int) -> Affine:
        return self + -other

    def __mul__(self, other: Affine | int) -> Affine:
        return Affine(
            (tuple(sorted(left + right, key=id)), a * b)
            for left, a in self.terms.items()
            for right, b in _form(other).terms.items()
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Affine) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __repr__(self) -> str:
        products = (
            [str(factor)] * (factor != 1 or not monomial) + sorted(f"%{a.name}" for a in monomial)
            for monomial, factor in self.terms.items()
        )
        return " + ".join("*".join(product) for product in products) or "0"


def _form(operand: Affine | int) -> Affine:
    return Affine.number(operand) if isinstance(operand, int) else operand


class AffineForms:
    """The forms of values, memoised: make a new one after editing the function.

    Phis are atoms. A subclass may look into more or less by overriding `parts` and `combine`.
    """

    def __init__(self) -> None:
        self._forms: dict[Value, Affine] = {}
        self._wrapped: set[Value] = set()  # narrow values whose form is only right in their width
        self.rank: dict[Value, int] = {}  # a repeatable order of the values seen

    def of(self, value: Value) -> Affine:
        pending: list[tuple[Value, Sequence[Value] | None]] = [(value, None)]
        while pending:
            top, parts = pending.pop()
            if top in self._forms:
                continue
            if parts is None:
                # A value that is already on the stack is part of a cycle, in unreachable code.
                is_open = isinstance(top, Instruction) and top not in self.rank
                parts = self.parts(top) if is_open and isinstance(top, Instruction) else ()
                self.rank.setdefault(top, len(self.rank))
                pending += [(top, parts), *((part, None) for part in parts)]
                continue
            form = self.combine(top) if parts and isinstance(top, Instruction) else None
            if form is None or _is_too_large(form):
                self._wrapped.discard(top)
                form = _leaf(top)
            self._forms[top] = form
        return self._forms[value]

    def parts(self, instruction: Instruction) -> Sequence[Value]:
        """The values whose forms `combine` needs. With none, the instruction is an atom."""
        is_transparent = instruction.opcode in _TRANSPARENT and all(
            value.type.is_pointer or (value.type.is_int and 1 < value.type.bits <= 64)
            for value in (instruction, *instruction.operands)
        )
        return instruction.operands if is_transparent else ()

    def combine(self, instruction: Instruction) -> Affine | None:
        """The form of an instruction whose parts have theirs, or None to make it an atom."""
        opcode, flags, operands = instruction.opcode, instruction.flags, instruction.operands
        if opcode == "getelementptr":
            return self._forms[operands[0]] + self.distance(instruction)
        if opcode in ("sext", "zext"):
            return self.widened(operands[0]) if opcode == "sext" or "nneg" in flags else None
        can_wrap = "nsw" not in flags and opcode not in ("or", "xor")
        if can_wrap or any(operand in self._wrapped for operand in operands):
            self.mark_wrapped(instruction)
        if opcode == "trunc":
            return self._forms[operands[0]]
        left, right = (self._forms[operand] for operand in operands)
        amount = int_of(operands[1])
        if opcode == "add" or (opcode == "or" and "disjoint" in flags):
            return left + right
        if opcode == "sub":
            return left - right
        if opcode == "mul":
            return left * right
        if opcode == "shl" and amount is not None and 0 <= amount < instruction.type.bits:
            return left * (1 << amount)
        return -left - 1 if opcode == "xor" and amount == -1 else None

    def mark_wrapped(self, value: Value) -> None:
        """Note that the form of `value` may not survive a sign extension."""
        if value.type.bits < 64:
            self._wrapped.add(value)

    def widened(self, value: Value) -> Affine:
        """The form of `value` sign-extended to 64 bits."""
        form = self.of(value)
        return Affine.atom(value) if value in self._wrapped else form

    def distance(self, address: Instruction) -> Affine:
        """How far a `getelementptr` moves its base."""
        form, type = Affine(), address.element
        for position, index in enumerate(address.operands[1:]):
            if position and type.kind == "struct":
                type, offset = type.member(int_of(index) or 0)
                form += offset
            else:
                type = type.elements[0] if position else type
                form += self.widened(index) * type.size
        return form


def _leaf(value: Value) -> Affine:
    number = int_of(value)
    return Affine.atom(value) if number is None or value.type.bits > 64 else Affine.number(number)


def _is_too_large(form: Affine) -> bool:
    return len(form.terms) > MAX_TERMS or any(len(m) > MAX_DEGREE for m in form.terms)
