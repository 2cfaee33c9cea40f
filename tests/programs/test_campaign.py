"""The campaign's plan, and its log across crashes and interruptions."""

import math
import os
from collections import Counter

import campaign
import pytest
from kernel_generator import ROUTES, SECOND_ORDER_ROUTES, plan
from kernel_motifs import KINDS


def crash_at_one(log, numbers, commit, deadline):
    for number in numbers:
        campaign.append(log, {"number": number, "outcome": "started"})
        if number == 1:
            os._exit(1)  # as LLVM does at a fatal error
        campaign.append(log, {"number": number, "outcome": "passed"})


def test_the_plan_has_every_kind_at_both_orders_and_is_mostly_public():
    plans = [plan(number) for number in range(3000)]
    routes = Counter(route for _, route in plans)
    assert set(routes) == {*ROUTES, *SECOND_ORDER_ROUTES}
    assert sum(routes[route] for route in SECOND_ORDER_ROUTES) == 600
    assert routes["direct"] < 1500
    assert {(kind, route) for kind in KINDS for route in ("grad", "jvp", "hvp")} <= set(plans)
    assert {route for kind, route in plans if kind == "items"} == set(routes)


def test_a_vectorised_loop_counts_only_if_a_group_could_run():
    assert campaign.ran_in_vectors({"widths": [16], "lengths": [5, 19]})
    assert not campaign.ran_in_vectors({"widths": [16], "lengths": [5, 16]})
    assert not campaign.ran_in_vectors({"widths": [], "lengths": [37]})
    assert not campaign.ran_in_vectors({"outcome": "crashed"})


def test_an_interrupted_program_is_tried_again(tmp_path):
    log = tmp_path / "log.jsonl"
    campaign.append(log, {"number": 0, "outcome": "passed"})
    campaign.append(log, {"number": 1, "outcome": "started"})
    log.write_text(log.read_text() + '\n{"number": 1, "outc')
    campaign.append(log, {"number": 2, "outcome": "wrong"})
    assert campaign.unfinished(log, range(4)) == [1, 3]


@pytest.mark.slow
def test_a_crash_is_logged_and_the_rest_still_run(tmp_path):
    log = tmp_path / "log.jsonl"
    campaign.supervise(log, [0, 1, 2], "", math.inf, crash_at_one)
    outcomes = [entry["outcome"] for entry in campaign.read(log).values()]
    assert outcomes == ["passed", "crashed", "passed"]
