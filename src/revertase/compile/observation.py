"""The observer of one compilation, which collects its report and explains any failure."""

import inspect
import os
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from revertase.compile.diagnostics.faults import internal_error, title_of
from revertase.compile.diagnostics.refusals import ADVICE, not_differentiable, without_annotations
from revertase.compile.diagnostics.reproducers import save_reproducer
from revertase.errors import RevertaseError
from revertase.host.aliases import Library
from revertase.report import DUMP_VARIABLE, Listing, Report, plain_name
from revertase.request.facts import Facts
from revertase.target.context import is_users
from revertase_passes.errors import NoRuleError
from revertase_passes.pipeline import Observer, Stage
from revertase_passes.request import Request


class Observation:
    """The stages so far. The passes' `observer` and `report` are None unless a report is wanted."""

    def __init__(self, facts: Facts, request: Request, is_wanted: bool) -> None:
        self._facts = facts
        program = facts.program
        remarks = tuple(x for each in program.functions for x in each.result.library.remarks)
        self._stages = [Stage("extract", request.ir, program.seconds, remarks=remarks)]
        self.observer: Observer | None = self._stages.append if is_wanted else None

    def compiled(self, library: Library, seconds: float) -> None:
        if self.observer:
            self.observer(Stage("optimise", library.get_llvm_str(), seconds))

    @property
    def report(self) -> Report | None:
        if self.observer is None:
            return None
        return Report(title_of(self._facts.binding), tuple(self._stages), _listings(self._facts))


@contextmanager
def observed(facts: Facts, request: Request, explain: bool) -> Iterator[Observation]:
    """Whatever is raised inside is a refusal or a fault of ours."""
    call, title = facts.binding.call, title_of(facts.binding)
    dump = _new_dump(f"{plain_name(call.kernel_name)}-{call.mode}-", title, request)
    observation = Observation(facts, request, explain or dump is not None)
    try:
        yield observation
    except NoRuleError as error:
        kinds = {leaf.part.name: leaf.argument.kind.__name__ for leaf in facts.binding.leaves}
        refusal = not_differentiable(error, call.kernel_name, kinds, request)
        if advice := getattr(call.kernel.py_func, ADVICE, None):
            without_annotations(refusal, advice)
        raise refusal from None
    except (RevertaseError, MemoryError, Warning):
        raise
    except Exception as error:
        raise internal_error(error, title, request) from error
    finally:
        if dump and (report := observation.report):  # also after a failure, when it is wanted most
            with _warning_if_unwritable():
                report.write(dump)


def _new_dump(prefix: str, title: str, request: Request) -> Path | None:
    """The request is saved first, so that it outlasts a crash of LLVM."""
    if root := os.environ.get(DUMP_VARIABLE):
        with _warning_if_unwritable():
            os.makedirs(root, exist_ok=True)
            directory = Path(tempfile.mkdtemp(prefix=prefix, dir=root))  # processes may share one
            save_reproducer(directory, None, title, request)
            return directory
    return None


@contextmanager
def _warning_if_unwritable() -> Iterator[None]:
    try:
        yield
    except OSError as problem:
        warnings.warn(f"cannot write to {DUMP_VARIABLE}: {problem}", RuntimeWarning, stacklevel=2)


def _listings(facts: Facts) -> tuple[Listing, ...]:
    functions = [facts.binding.call.kernel.py_func]
    functions += [each.twin.py_func for each in facts.program.functions]
    by_code = {function.__code__: function for function in functions if is_users(function)}
    listings = []
    for code, function in by_code.items():
        try:
            lines, first = inspect.getsourcelines(code)
        except (OSError, SyntaxError):  # typed at a prompt, or made by `exec`
            continue
        file = code.co_filename
        path = file if file.startswith("<") else os.path.abspath(file)  # as Numba records it
        listings.append(Listing(function.__qualname__, path, first, tuple(lines)))
    return tuple(listings)
