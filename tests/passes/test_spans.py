import itertools
import random

from revertase_passes.analysis.spans import Cells, Span
from revertase_passes.tape.min_cut import cheapest_cut

SPANS = [Span(0, 0).moved(offset, stride) for offset in (0, 3, 8, 20) for stride in (0, 8, 12, 16)]


def bytes_of(span, size):
    return {span.offset + k * span.stride + byte for k in range(-9, 10) for byte in range(size)}


def test_overlap_agrees_with_counting_bytes():
    for a, b, size_a, size_b in itertools.product(SPANS, SPANS, (1, 4, 8), (4, 8)):
        assert a.overlaps(size_a, b, size_b) == bool(bytes_of(a, size_a) & bytes_of(b, size_b))


def test_a_join_covers_both_spans():
    for a, b in itertools.product(SPANS, SPANS):
        joined = a.join(b)
        for offset in (a.offset, a.offset + a.stride, b.offset, b.offset + b.stride):
            assert joined.overlaps(1, Span(offset, 0), 1)


def test_no_computed_index_reaches_a_prefix():
    cells = Cells(prefix=24)
    cells.add(Span(0, 8), 8, "item")
    assert not cells.overlapping(Span(8, 0), 8)
    assert cells.overlapping(Span(24, 0), 8) == [(Span(0, 8), 8, "item")]


def test_the_cut_is_cheapest_and_then_nearest_the_sinks():
    edges = [("a", "c"), ("b", "c"), ("c", "d"), ("d", "e"), ("d", "f")]
    cost = dict.fromkeys("abcdef", 8)
    assert cheapest_cut(cost, edges, "ab", "ef") == {"d"}
    assert cheapest_cut(cost | {"a": 1, "b": 1}, edges, "ab", "ef") == {"a", "b"}


def test_a_cut_is_as_cheap_as_any_subset_that_separates():
    rng = random.Random(0)
    for _ in range(100):
        cost = {vertex: rng.choice([1, 2, 8]) for vertex in range(8)}
        edges = sorted({tuple(sorted(rng.sample(range(8), 2))) for _ in range(12)})

        def separates(cut, edges=edges):
            reached = {0, 1, 2} - set(cut)
            for tail, head in edges:
                reached |= {head} if tail in reached and head not in cut else set()
            return reached.isdisjoint({5, 6, 7})

        subsets = (each for size in range(9) for each in itertools.combinations(cost, size))
        least = min(sum(map(cost.get, each)) for each in subsets if separates(each))
        found = cheapest_cut(cost, edges, (0, 1, 2), (5, 6, 7))
        assert separates(found) and sum(map(cost.get, found)) == least
