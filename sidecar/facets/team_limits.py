"""A Team's `limit`, and its ancestors', compiled for the search."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence

from fluxion.pack.accounts import Account, Amounts, add
from fluxion.pack.allowance import Allowance
from fluxion.pack.request import Request
from sidecar.api.wire import Attempt, Member, Shape
from sidecar.facets.base import Unmet
from sidecar.facets.devices.facet import Devices
from sidecar.state.context import Context
from sidecar.state.records import Recipe


class TeamLimits:
    def __init__(self, context: Context, devices: Devices) -> None:
        self._context, self._devices = context, devices

    def over(self, attempt: Attempt) -> list[Account]:
        """Its team's account and its ancestors', if any of them has a limit."""
        teams = self._context.teams
        if not (teams and attempt.shapes):
            return []
        line = self._context.use.line(teams.team_of(attempt.shapes[0].namespace, attempt.team))
        return line if any(account.limit for account in line) else []

    def allowance(
        self, attempt: Attempt, request: Request, slots: Sequence[tuple[Recipe, list[Member]]]
    ) -> Allowance | None:
        """None if no limit concerns the gang. May raise Unmet."""
        context = self._context
        if attempt.team and attempt.team not in context.teams.admitting(attempt.shapes[0].namespace):
            # One of the two watches is behind. Whichever it is, its catching up wakes the gang.
            raise Unmet("team", f"Team {attempt.team} has just changed", for_now=True)
        if not (line := self.over(attempt)):
            return None
        claims = [
            [self._devices.asked_by(recipe.shape, each) for each in members] for recipe, members in slots
        ]
        uids = {member.uid for _, members in slots for member in members}
        users = Counter(key for slot in claims for member in slot for key in member)
        shared: dict[Hashable, Amounts] = {
            key: devices
            for slot in claims
            for member in slot
            for key, devices in member.items()
            if users[key] > 1 or self._is_anothers(key, line[-1], uids)
        }
        sizes = []
        for (recipe, _), slot in zip(slots, claims, strict=True):
            sizes.append(size := context.use.size(line[0].name, recipe.shape.requests))
            for key, devices in slot[0].items() if slot else ():
                if key not in shared:
                    add(size, devices)
        priority = math.inf if attempt.urgent else attempt.priority
        return (
            Allowance(context.book.accounts, line, request, sizes, shared, context.vertices, priority) or None
        )

    def _is_anothers(self, claim: Hashable, account: Account, uids: set[str]) -> bool:
        """Whether the account pays for the claim already, for a pod that is not one of these."""
        seats = account.shared[claim][1] if claim in account.shared else ()
        return any(pod.uid not in uids for pod in filter(None, map(self._context.by_seat.get, seats)))

    def size(self, team: str, shape: Shape, member: Member) -> Amounts:
        """What the member is charged if it shares no claim."""
        size = self._context.use.size(team, shape.requests)
        for devices in self._devices.asked_by(shape, member).values():
            add(size, devices)
        return size
