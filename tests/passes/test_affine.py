from revertase_passes.analysis.affine import MAX_TERMS, Affine, AffineForms
from revertase_passes.ir.parser import parse_module


def forms_of(body):
    """The form of each value by name, and the values themselves."""
    head = "define void @f(ptr %p, ptr %q, i64 %i, i64 %j, i64 %n, i32 %k) {"
    fn = parse_module(f"{head}\n{body}\nret void\n}}").functions["f"]
    values = {value.name: value for value in (*fn.arguments, *fn.instructions())}
    forms = AffineForms()
    return (lambda name: forms.of(values[name])), values


def test_neighbours_in_a_matrix_are_a_constant_apart():
    form, values = forms_of("""
      %below = add i64 %i, 1
      %row = mul i64 %n, %below
      %cell = add i64 %row, %j
      %a = getelementptr double, ptr %p, i64 %cell
      %start = mul i64 %i, %n
      %bytes = shl i64 %start, 3
      %b0 = getelementptr i8, ptr %p, i64 %bytes
      %b1 = getelementptr double, ptr %b0, i64 %n
      %b = getelementptr { i8, [4 x double] }, ptr %b1, i64 0, i32 1, i64 %j""")
    assert (form("b") - form("a")).constant == 8
    assert len({form("b") - 8, form("a")}) == 1
    assert form("a").base is values["p"]
    assert form("a").coefficient(values["i"]) == form("n") * 8
    assert set(form("a").atoms) == {values[name] for name in "pijn"}
    assert (form("a") - form("q")).base is None
    assert (form("a") - form("q")).constant is None


def test_bit_tricks_that_are_sums():
    form, values = forms_of("""
      %not = xor i64 %i, -1
      %even = shl i64 %i, 1
      %odd = or disjoint i64 %even, 1
      %other = or i64 %i, 1""")
    assert form("not") == -form("i") - 1
    assert form("odd") == form("i") * 2 + 1
    assert form("other") == Affine.atom(values["other"])


def test_an_extension_is_looked_through_only_if_nothing_wrapped():
    form, _ = forms_of("""
      %safe = add nsw i32 %k, 1
      %risky = add i32 %k, 1
      %a = sext i32 %safe to i64
      %b = sext i32 %risky to i64
      %c = zext i32 %safe to i64
      %d = zext nneg i32 %safe to i64""")
    assert [(form(name) - form("k")).constant for name in "abcd"] == [1, None, None, 1]


def test_long_chains_stay_small_and_off_the_stack():
    steps = [f"%m{k} = mul i64 %v{k}, %v{k}\n%v{k + 1} = add i64 %m{k}, %j" for k in range(2000)]
    form, _ = forms_of("\n".join(["%v0 = add i64 %i, 1", *steps]))
    assert 0 < len(form("v2000").terms) <= MAX_TERMS
