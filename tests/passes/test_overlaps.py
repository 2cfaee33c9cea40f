"""The answers to the front end's questions of whether two arrays may share memory."""

from revertase_passes.pipeline import run_passes
from revertase_passes.request_from_names import request_from_names

QUESTIONS = """
declare i1 @revertase.may_share(i64, i64) nounwind memory(none)
declare ptr @foreign()
define i32 @f(ptr %x, ptr %y) {
  %next = getelementptr double, ptr %x, i64 1
  %unknown = call ptr @foreign()
  %first = ptrtoint ptr %x to i64
  %second = ptrtoint ptr OTHER to i64
  %may = call i1 @revertase.may_share(i64 %first, i64 %second)
  %status = zext i1 %may to i32
  ret i32 %status
}"""


def test_only_separate_objects_are_said_to_be_apart():
    for other, answer in (("%y", 0), ("%next", 1), ("%unknown", 1)):
        text = QUESTIONS.replace("OTHER", other)
        answered = run_passes(text, ["promote-memory"], request_from_names(text, "f", ["x"]))
        assert f"ret i32 {answer}" in answered
        assert "call i1" not in answered
