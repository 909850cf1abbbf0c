from collections import Counter

import pytest

from fluxion.pack import Plan
from fluxion.pack.model import NEVER, RESERVED, UNKNOWN, Bound, Rule, Terms, Verdict
from fluxion.pack.request import Slot
from tests.support.packing import (
    build,
    cluster,
    gang,
    is_feasible,
    is_valid,
    occupy,
    pods,
    racks,
    random_case,
)

NOW = Terms()


def where(book, request, terms=NOW):
    return Counter(node for nodes in book.plan(request, terms).nodes for node in nodes)


def test_small_cases_agree_with_brute_force():
    verdicts = Counter()
    for seed in range(300):
        case = random_case(seed)
        book, request = build(case)
        plan = book.plan(request, NOW)
        verdicts[isinstance(plan, Plan)] += 1
        if not isinstance(plan, Plan):
            assert not is_feasible(case), seed
            continue
        assert is_valid(case, [[node - 1 for node in nodes] for nodes in plan.nodes]), seed
        for seats in book.commit(plan, NEVER):
            for seat in seats:
                book.free(seat)
        assert all(book.used(node + 1) == {} for node in range(len(case.nodes))), seed
        assert book.plan(request, NOW).nodes == plan.nodes, seed
    assert min(verdicts[True], verdicts[False]) > 20


@pytest.mark.parametrize(
    ("used", "spread", "expected"),
    [
        pytest.param([0, 4], False, {2: 2}, id="packs-the-fullest-node"),
        pytest.param([6, 6], False, {1: 1, 2: 1}, id="splits-when-it-must"),
        pytest.param([0, 0], True, {1: 1, 2: 1}, id="spreads-when-asked"),
    ],
)
def test_choice_of_nodes(used, spread, expected):
    book = cluster(8, 8)
    for node, gpus in enumerate(used, 1):
        occupy(book, node, gpus)
    assert where(book, pods(book, 2, gpus=2, spread=spread)) == expected


def test_a_pod_without_gpus_avoids_free_ones():
    book = cluster({"cpu": 8, "gpu": 8}, {"cpu": 8})
    assert where(book, Slot(book.add_shape({"cpu": 1}), 1, 1)) == {2: 1}


def test_a_stale_plan_is_not_committed():
    book = cluster(8)
    plan = book.plan(pods(book, 1), NOW)
    occupy(book, 1)
    with pytest.raises(ValueError, match="changed"):
        book.commit(plan, NEVER)


def test_use_above_a_shrunken_capacity_is_kept():
    book = cluster(8)
    occupy(book, 1, 6)
    book.set_node(1, {"gpu": 4})
    book.set_node(1, {"gpu": 8})
    assert book.room(book.add_shape({"gpu": 1}), 1, NOW) == (2, "gpu")


def test_a_refusal_tells_never_from_not_now_and_carries_its_evidence():
    book = cluster(8, 8, 4)
    occupy(book, 1, 2)
    busy, hopeless = book.plan(pods(book, 2), NOW), book.plan(pods(book, 3), NOW)
    assert (busy.verdict, hopeless.verdict) == (Verdict.NOT_NOW, Verdict.NEVER)
    (short,) = busy.shortfalls
    assert (short.wanted, short.room_for, short.rejected, short.most_free) == (2, 1, {"gpu": 2}, {"gpu": 6})


def test_a_search_out_of_budget_says_so():
    book = cluster(8, 8)
    request = gang(*[pods(book, 1, gpus) for gpus in (4, 3, 3, 2, 2, 2)])
    assert book.plan(request, Terms(budget=0)).verdict is Verdict.GAVE_UP
    assert where(book, request) == {1: 3, 2: 3}


def test_required_takes_the_tightest_domain_and_blames_its_key():
    book = racks(a=[8] * 3, b=[8] * 2, c=[8])
    assert where(book, pods(book, 2, required="rack")).keys() == {4, 5}
    assert where(book, pods(book, 1, required="rack", beside=(1,))).keys() == {1}
    refusal = book.plan(pods(book, 4, required="rack"), NOW)
    assert (refusal.verdict, refusal.topology, refusal.best_domain) == (Verdict.NEVER, "rack", ("a", 3))


def test_an_unmet_preference_uses_the_fewest_domains():
    book = racks(a=[8], b=[8] * 2, c=[8] * 4, d=[8] * 3)
    plan = book.plan(pods(book, 6, preferred=("rack",)), NOW)
    assert (plan.nodes, plan.closeness) == ([[4, 5, 6, 7, 2, 3]], 0.5)


def test_nested_domains_pass_over_a_block_that_is_roomy_but_fragmented():
    places = [("x", f"r{i}") for i in range(4)] + [("y", f"r{4 + i // 2}") for i in range(5)]
    book = cluster(*[8] * 9, labels=[{"block": block, "rack": rack} for block, rack in places])
    piece = pods(book, 2, required="rack")
    assert book.plan(gang(piece, piece, required="block"), NOW).nodes == [[5, 6], [7, 8]]
    assert book.plan(gang(piece, piece, piece, required="block"), NOW).verdict is Verdict.NEVER


def test_extras_never_take_a_siblings_minimum():
    book = cluster(8, 8, 8)
    plan = book.plan(gang(pods(book, 5, minimum=1), pods(book, 2, gpus=4)), NOW)
    assert [len(nodes) for nodes in plan.nodes] == [2, 2]


def test_pods_that_need_one_another_find_the_domain_with_room_for_all():
    book = racks(a=[8], b=[8, 8, 8])
    counter = book.add_counter("rack")
    rule = Rule(counter, Bound.NEEDS, "affinity", may_go_first=True)
    assert where(book, pods(book, 3, rules=[rule], marks=[counter])).keys() == {2, 3, 4}


def test_skew_that_needs_shapes_to_alternate():
    book = racks(a=[24], b=[3])
    counter = book.add_counter("rack")
    spread = {"rules": [Rule(counter, Bound.SKEW, "skew", limit=1)], "marks": [counter]}
    assert where(book, gang(pods(book, 3, gpus=8, **spread), pods(book, 3, gpus=1, **spread))) == {1: 3, 2: 3}


def test_labels_and_nodes_change_in_place():
    book = racks(a=[8], b=[8])
    request = pods(book, 2, required="rack")
    assert book.plan(request, NOW).topology == "rack"
    book.remove_node(2)
    assert book.plan(request, NOW).shortfalls[0].room_for == 1


def test_a_reservation_lends_its_room_only_to_what_ends_in_time():
    book = cluster(8, 8, 8)
    first, second = occupy(book, 1, end=100), occupy(book, 2, end=200)
    plan = book.earliest(pods(book, 3), Terms(end=50))
    assert (plan.at, plan.after) == (200, [first, second])
    book.reserve(plan, 250, priority=0)
    assert where(book, pods(book, 1), Terms(end=200)) == {3: 1}
    assert book.plan(pods(book, 1), Terms(end=201)).shortfalls[0].rejected == {"gpu": 2, RESERVED: 1}
    assert where(book, pods(book, 1), Terms(end=201, priority=1)) == {3: 1}
    assert book.earliest(pods(book, 2), Terms(end=100)).at == 100
    assert book.earliest(pods(book, 2), Terms(end=101)).at == 250


def test_a_reservation_keeps_only_what_it_needs():
    book = cluster(8)
    occupy(book, 1, 4, end=100)
    book.reserve(book.earliest(pods(book, 1, gpus=6), NOW), UNKNOWN, priority=0)
    assert where(book, pods(book, 4, gpus=1, minimum=1)) == {1: 2}


def test_an_overdue_seat_is_not_free():
    book = cluster(8)
    occupy(book, 1, end=10)
    assert book.plan(pods(book, 1), Terms(now=20)).verdict is Verdict.NOT_NOW
    assert book.earliest(pods(book, 1), Terms(now=20)).at == pytest.approx(20, abs=0.01)


def test_the_fewest_seats_of_unknown_end_are_named():
    book = cluster(8, 8, 8)
    oldest = occupy(book, 3, end=UNKNOWN)
    occupy(book, 1, end=UNKNOWN)
    plan = book.earliest(pods(book, 2), NOW)
    assert (plan.at, plan.after, sorted(plan.nodes[0])) == (UNKNOWN, [oldest], [2, 3])
