"""Shrink a request for as long as it keeps some property, such as failing in a certain way."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from revertase_passes.errors import PassError
from revertase_passes.ir.parser import parse_module
from revertase_passes.ir.verifier import verify_module
from revertase_passes.reduction.edits import EDITS, Draft, Edit
from revertase_passes.request import Request


def size_of(request: Request) -> int:
    """In instructions. It counts them in the text, which may be what our parser fails on."""
    return sum(line.startswith("  ") for line in request.ir.split("\n"))


def reductions(
    request: Request, is_interesting: Callable[[Request], bool]
) -> Iterator[tuple[str, Request]]:
    """Ever smaller requests, each with the edit that made it, until no single edit helps.

    Each edit is tried on all of its targets at once, then on each half, and so on down to one.
    """
    tried: set[int] = set()
    previous = None
    while request is not previous:
        previous = request
        for edit in EDITS:
            count = chunk = _count_targets(request, edit)
            while chunk:
                # From the end, so that an edit leaves the positions of those to come as they are.
                for stop in range(count, 0, -chunk):
                    candidate = _edited(request, edit, slice(max(stop - chunk, 0), stop))
                    if candidate is None or (key := hash(repr(candidate))) in tried:
                        continue
                    tried.add(key)
                    if _weight(candidate) < _weight(request) and is_interesting(candidate):
                        request = candidate
                        yield edit.title, request
                count = _count_targets(request, edit)
                chunk = min(chunk // 2, count)


def _weight(request: Request) -> tuple[int, int]:
    return size_of(request), len(request.ir) + len(repr(replace(request, ir="")))


def _count_targets(request: Request, edit: Edit) -> int:
    try:
        return len(edit.targets(Draft(parse_module(request.ir), request)))
    except PassError:
        return 0


def _edited(request: Request, edit: Edit, chosen: slice) -> Request | None:
    """None unless the result is valid IR."""
    try:
        draft = Draft(parse_module(request.ir), request)
        edit.apply(draft, edit.targets(draft)[chosen])
        candidate = draft.finished()
        verify_module(draft.module)
    except Exception:  # the fault that is being reduced may be in what an edit uses
        return None
    return candidate
