import pytest

from revertase_passes.errors import InvalidIRError
from revertase_passes.ir.parser import parse_module
from revertase_passes.ir.verifier import verify_module


def module_with(body):
    return parse_module(f"declare void @g(i8)\ndefine void @f(i8 %x, i1 %c, ptr %p) {{ {body} }}")


FORK = "entry: br i1 %c, label %a, label %b  a: %y = add i8 %x, 1  br label %b  b:"


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("ret i8 %x", "the function returns void"),
        ("%y = fadd i8 %x, %x  ret void", "wrong operands"),
        ("%y = zext i8 %x to i1  ret void", "wrong operands"),
        ("%y = getelementptr { i8 }, ptr %p, i32 0, i32 1  ret void", "wrong operands"),
        ("switch i8 %x, label %a [ i8 1, label %a i8 1, label %a ] a: ret void", "wrong operands"),
        ("call void @g()  ret void", "does not match @g"),
        ("call void @g(i1 %c)  ret void", "does not match @g"),
        ("entry: br label %entry", "leads to the entry block"),
        ("%y = add i8 %y, 1  ret void", "%y does not dominate"),
        ("ret void, !note !7", "!7 is not in the module"),
        (f"{FORK} store i8 %y, ptr %p  ret void", "%y does not dominate"),
        (f"{FORK} %z = phi i8 [%y, %a], [%y, %entry]  ret void", "%y does not dominate"),
        (f"{FORK} %z = phi i8 [%y, %a]  ret void", "one entry per edge"),
        (f"{FORK} fence acquire  %z = phi i8 [%y, %a], [0, %entry]  ret void", "a phi follows"),
        ("e: br i1 %c, label %a, label %a  a: phi i8 [0, %e], [1, %e]  ret void", "two values"),
    ],
)
def test_invalid_text_is_refused(body, problem):
    with pytest.raises(InvalidIRError, match=problem):
        verify_module(module_with(body))


@pytest.mark.parametrize(
    ("edit", "problem"),
    [
        (lambda m, f: f.entry.instructions.pop(), "no terminator"),
        (lambda m, f: f.entry.instructions.pop(0), "%y is not in the function"),
        (lambda m, f: f.arguments.pop(0), "%x is not in the function"),
        (lambda m, f: f.blocks.pop(1), "block that it names is not in the function"),
        (lambda m, f: m.functions.pop("g"), "@g is not in the module"),
        (lambda m, f: setattr(f.entry.terminator, "block", f.blocks[1]), "not the one it is in"),
        (lambda m, f: f.entry.insert(0, f.entry.instructions[0]), "listed twice"),
    ],
)
def test_a_careless_edit_is_caught(edit, problem):
    module = module_with(
        "%y = add i8 %x, 1  call void @g(i8 %y)  br label %end  end: ret void "
        "unreached: %z = add i8 %z, %x  ret void"
    )
    verify_module(module)
    edit(module, module.functions["f"])
    with pytest.raises(InvalidIRError, match=problem):
        verify_module(module)
