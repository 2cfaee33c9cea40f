import pytest

from revertase_passes.request import Activity, External, Mode, Parameter, Region, Request, Role
from revertase_passes.request_file import RequestError, read_request, write_request
from revertase_passes.request_from_names import request_from_names

IR = "define i32 @f(ptr %x, ptr %y, ptr %index, double %a, i64 %n) { ret i32 0 }"


def test_a_request_survives_the_disk(tmp_path):
    request = Request(
        IR,
        "f",
        "df",
        (Parameter("π", Activity.ACTIVE, 0), Parameter("n")),
        (Region("π", floats=((0, "float"),), pointers=((8, 0),), payload=0),),
        mode=Mode.SPLIT,
        externals={"new": External(Role.INERT, writes=(1,))},
    )
    write_request(request, tmp_path / "f.1.json")
    assert (tmp_path / "f.1.ll").read_text() == IR
    assert read_request(tmp_path / "f.1.json") == read_request(tmp_path / "f.1") == request
    assert read_request(tmp_path / "f.1.ll").mode is Mode.SPLIT


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("{", "is not JSON"),
        ("[]", "JSON object"),
        ("{}", "lacks the field 'entry'"),
        ('{"colour": 1}', "has no field 'colour'"),
        ('{"entry": "f", "name": "d", "parameters": [{"name": 1}]}', r"\[0\].name must be of type"),
        ('{"entry": "f", "name": "d", "parameters": [], "mode": "up"}', "mode must be one of"),
    ],
)
def test_a_bad_file_names_the_field(tmp_path, text, problem):
    (tmp_path / "f.json").write_text(text)
    with pytest.raises(RequestError, match=problem):
        read_request(tmp_path / "f.json", IR)


def test_names_give_each_pointer_a_region():
    request = request_from_names(IR, "f", ["x:float", "a"], ["index:int"])
    assert [each.region for each in request.parameters] == [0, 1, 2, None, None]
    assert [p.name for p in request.parameters if p.activity is Activity.ACTIVE] == ["x", "a"]
    assert request.regions == (
        Region("x", Activity.ACTIVE, ((0, "float"),), stride=4),
        Region("y", Activity.CONST, ((0, "double"),), stride=8),
        Region("index"),
    )


@pytest.mark.parametrize("active", [["z"], ["n"], ["a:float"], ["x:half"], ["x", "x"]])
def test_a_bad_name_is_refused(active):
    with pytest.raises(RequestError, match=f"'{active[0][0]}'"):
        request_from_names(IR, "f", active)
