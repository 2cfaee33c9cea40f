import pytest
from filecheck import check


@pytest.mark.parametrize(
    ("met", "unmet"),
    [
        ("CHECK: a\nCHECK: c", "CHECK: c\nCHECK: a"),
        ("CHECK: b\nCHECK-NOT: a", "CHECK-NOT: a\nCHECK: b"),
        ("CHECK: a\nCHECK-NEXT: b", "CHECK: a\nCHECK-NEXT: c"),
        ("; CHECK-COUNT-2: b", "; CHECK-COUNT-1: b"),
        ("CHECK: a {{[0-9]}}", "CHECK: a [0-9]"),
    ],
)
def test_directive(met, unmet):
    check("a  1\nb b\nc\n", met)
    with pytest.raises(AssertionError):
        check("a  1\nb b\nc\n", unmet)


@pytest.mark.parametrize("script", ["nothing", "CHECK-NOPE: a", "CHECK:"])
def test_a_script_that_checks_nothing_is_an_error(script):
    with pytest.raises(ValueError, match="CHECK"):
        check("a", script)
