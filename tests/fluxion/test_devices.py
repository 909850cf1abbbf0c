"""The search over partitions and shares, against trying every way."""

import random
from collections import Counter
from itertools import combinations, product

from fluxion.devices.book import DeviceBook
from fluxion.devices.model import WHOLE, Claim, Constraint, Option, Piece, Want
from fluxion.pack.book import PoolBook
from fluxion.pack.model import Cause, Refusal, Terms, Verdict
from fluxion.pack.request import Group, Slot
from fluxion.store import Store


class Node:
    """One node with two or three cards, often alike, of which something is taken."""

    def __init__(self, rng):
        self.rng, self.pieces, self.sizes = rng, {}, {}
        store, self.layer = Store(), DeviceBook(Cause("devices", "no devices"))
        self.book, self.inventory = PoolBook(store), self.layer.inventory
        node = store.add_vertex(0, "node", "n")
        self.book.set_node(node, {"pods": 10})
        self.shares = {amount: self.inventory.add_share([(0, amount)]) for amount in (1, 2, 3)}
        form = self._form()
        for card in range(rng.randint(2, 3)):
            self._add_card(card, *(form if rng.random() < 0.7 else self._form()))
        self.inventory.fill_slice(only := self.inventory.add_slice(), self.pieces)
        self.inventory.set_reach(node, [only])
        self.cards = self._column(
            {device: 1 + card for device, (card, _, _) in self.pieces.items()}, rng.random() < 0.3
        )
        self.held = []
        for device in rng.choices(list(self.pieces), k=rng.randint(0, 3)):
            amount = rng.randint(1, 3) if self.pieces[device][2].capacities else None
            if self.allows([*self.held, (device, amount)]):
                self.held.append((device, amount))
                share = self.shares.get(amount, WHOLE)
                self.layer.set_allocation(allocation := self.layer.add_allocation(), [], [(device, share)])
                seat = self.book.seat(node, self.book.add_shape({}), 1)
                self.book.attach(seat, self.layer, self.layer.join([allocation]))

    def _form(self):
        rng = self.rng
        if rng.random() < 0.4:
            return [], [((), ((0, rng.randint(3, 5)),))]
        counters = [rng.randint(2, 4), rng.randint(1, 2)]
        draws = [((0, rng.randint(1, 3)), (1, rng.randint(0, 1))) for _ in range(rng.randint(2, 3))]
        return counters, [(each, ((0, 4),) if rng.random() < 0.2 else None) for each in draws]

    def _add_card(self, card, counters, parts):
        pieces = [Piece(self.inventory.add_device(), *each) for each in parts]
        self.inventory.add_card(counters, pieces)
        self.pieces |= {piece.device: (card, ordinal, piece) for ordinal, piece in enumerate(pieces)}
        self.sizes |= {("counter", card, index): size for index, size in enumerate(counters)}
        self.sizes |= {each.device: each.capacities[0][1] if each.capacities else 1 for each in pieces}

    def _column(self, values, wanted=True):
        if not wanted:
            return None
        column = self.inventory.add_column()
        for device, value in values.items():
            self.inventory.set_value(column, device, value)
        return column

    def allows(self, holdings):
        used = Counter()
        for device, amount in holdings:
            used[device] += amount or 1
        for card, _, piece in (self.pieces[device] for device in list(used)):
            used.update({("counter", card, index): amount for index, amount in piece.draws})
        return all(amount <= self.sizes[key] for key, amount in used.items())

    def claim(self):
        """A random claim, and every way to serve it."""
        rng, options, ways = self.rng, [], []
        distinct = self.cards is not None and rng.random() < 0.5
        for _ in range(rng.randint(1, 2)):
            ordinals, amount, count = rng.sample(range(3), 2), rng.randint(1, 3), rng.choice([1, 1, 1, 2])
            taken = {
                device: amount if piece.capacities else None
                for device, (_, ordinal, piece) in self.pieces.items()
                if ordinal in ordinals
            }
            column = self._column(
                {device: 1 + self.shares.get(each, WHOLE) for device, each in taken.items()}
            )
            options.append(Option(column, count, constraints=(0,) if distinct else ()))
            ways.append(list(combinations(taken.items(), count)))
        ways = [sum(each, ()) for each in product(*ways)]
        if distinct:
            ways = [way for way in ways if len({self.pieces[device][0] for device, _ in way}) == len(way)]
        return Claim(tuple((each,) for each in options), (Constraint(self.cards, True),) * distinct), ways

    def can_serve(self, held, pods):
        return self.allows(held) and (
            not pods or any(self.can_serve([*held, *way], pods[1:]) for way in pods[0])
        )


def test_a_gang_fits_exactly_when_some_way_serves_it():
    verdicts = Counter()
    for seed in range(400):
        node = Node(rng := random.Random(seed))
        slots, demands, pods, wants = [], [], [], []
        for _ in range(rng.randint(1, 2)):
            (claim, ways), count = node.claim(), rng.randint(1, 2)
            demands.append(node.layer.add_demand([claim]))
            shape = node.book.add_shape({"pods": 1}, demands=[(node.layer, demands[-1])])
            slots.append(Slot(shape, count, count))
            pods += [ways] * count
            wants.append(Want(shape, claim.requests[0][0].column, 1, rng.random()))
        node.layer.set_mix(wants[: rng.randint(0, 2)])
        plan = node.book.plan(Group(tuple(slots), len(pods)), Terms())
        if isinstance(plan, Refusal):
            assert not node.can_serve(node.held, pods), seed
            assert plan.verdict == (Verdict.NOT_NOW if node.can_serve([], pods) else Verdict.NEVER), seed
        else:
            amounts = {share: amount for amount, share in node.shares.items()}
            for seats, demand in zip(node.book.commit(plan, 0), demands, strict=True):
                for seat in seats:
                    (picks,) = node.layer.picks(node.book.ticket(seat, node.layer), demand)
                    node.held += [(pick.device, amounts.get(pick.share)) for pick in picks]
            assert node.allows(node.held), seed
        verdicts[getattr(plan, "verdict", "fits")] += 1
    assert min(verdicts[each] for each in ("fits", Verdict.NOT_NOW, Verdict.NEVER)) > 30
