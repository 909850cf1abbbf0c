"""What `queue`, `explain`, `whatif` and `teams` show. The field names are those of `-o json`, so they never change."""

from msgspec import Struct

from sidecar.api.wire import Removal


class Waiting(Struct, rename="camel"):
    gang: str
    pods: int
    cause: str
    """One word; "none" if it fits now."""
    message: str
    position: int | None = None
    """None for a gang that is not in the queue, since it lacks members or cannot be read."""
    priority: int = 0
    start: str | None = None
    end: str | None = None
    reserved: bool = False
    behind: list[str] = []
    nodes: int = 0
    placement: dict[str, str] = {}
    """Each pod's node, if it fits now or once its victims have gone."""
    victims: list[str] = []
    latest_start: str | None = None
    """Nine gangs in ten have started by then."""
    basis: str = "unknown"
    """The run times that the start rests on: "stated", "learned" or "unknown"."""
    runs: int = 0
    """How many finished runs they were learned from."""
    approximate: bool = False
    """It stands too far back for a search of its own."""
    team: str = ""


class Running(Struct, rename="camel"):
    gang: str
    pods: int
    nodes: int
    start: str
    end: str | None
    team: str = ""


class Status(Struct, omit_defaults=True):
    waiting: list[Waiting]
    running: list[Running]
    notes: list[str] = []
    """What more rights would add."""

    def within(self, namespace: str) -> "Status":
        def is_there(gang: str) -> bool:
            return gang.rpartition(" ")[2].startswith(f"{namespace}/")

        waiting = [each for each in self.waiting if is_there(each.gang)]
        return Status(waiting, [each for each in self.running if is_there(each.gang)], self.notes)


class Explanation(Struct, rename="camel"):
    gang: str
    running: dict[str, str]
    """The node of each pod that runs."""
    waiting: Waiting | None = None
    needs: list[str] = []
    nodes: int = 0
    removed: list[Removal] = []
    nearest_miss: str | None = None
    remedies: list[str] = []
    """Each was checked by matching."""
    notes: list[str] = []


class Shift(Struct):
    gang: str
    before: str | None
    after: str | None
    victims: list[str] = []
    """The pods that it would now delete."""


class WhatIf(Struct):
    gangs: list[Waiting]
    """Those that the suppositions bring into the queue."""
    evicted: list[str]
    delayed: list[Shift]
    sooner: list[Shift]
    notes: list[str]
    """Why manifests bring no pod into the queue."""


class Mistake(Struct):
    reason: str
    message: str


class Standing(Struct, rename="camel"):
    """One team, as it takes effect despite its mistakes. Use and waiting work include its descendants'."""

    name: str
    parent: str
    weight: float
    quota: dict[str, str]
    limit: dict[str, str]
    used: dict[str, str]
    borrowed: dict[str, str]
    """Its use above its quota, of the resources that any team's quota names."""
    waiting_gangs: int
    waiting_pods: int
    mistakes: list[Mistake]


class Standings(Struct, rename="camel"):
    teams: list[Standing]
    """Each is followed by its descendants."""
    without_team: Standing | None = None
