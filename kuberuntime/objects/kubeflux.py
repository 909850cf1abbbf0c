"""The kinds of the group kubeflux.io."""

from kuberuntime.objects.meta import Condition, LabelSelector, Model, Object, ResourceList, parse_time

_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")


class NodeReservationSpec(Model, frozen=True):
    start: str
    end: str
    node_selector: LabelSelector
    namespaces: tuple[str, ...] = ()
    """Who may use the nodes meanwhile."""

    def __post_init__(self) -> None:
        """The CRD checks the same, but a manifest for `whatif` has met no API server."""
        start, end = self.period
        if end <= start:
            raise ValueError("end must be after start")
        for each in self.node_selector.match_expressions:
            if each.operator not in _OPERATORS:
                raise ValueError(f"nodeSelector: {each.operator!r} is not one of {', '.join(_OPERATORS)}")

    @property
    def period(self) -> tuple[float, float]:
        return _moment("start", self.start), _moment("end", self.end)


class Overrun(Model, frozen=True):
    gang: str = ""
    pods: int = 0
    end: str | None = None
    """None if nobody knows."""


class NodeReservationStatus(Model, frozen=True):
    observed_generation: int = 0
    phase: str = ""
    nodes: int = 0
    overrunning: int = 0
    overruns: tuple[Overrun, ...] = ()


class NodeReservation(Object, frozen=True, kw_only=True):
    spec: NodeReservationSpec
    status: NodeReservationStatus = NodeReservationStatus()


class TeamSpec(Model, frozen=True):
    parent: str = ""
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    quota: ResourceList = {}
    limit: ResourceList = {}
    weight: float = 1
    min_runtime: str = ""


class TeamStatus(Model, frozen=True):
    observed_generation: int = 0
    used: ResourceList = {}
    borrowed: ResourceList = {}
    waiting_gangs: int = 0
    waiting_pods: int = 0
    conditions: tuple[Condition, ...] = ()


class Team(Object, frozen=True):
    spec: TeamSpec = TeamSpec()
    status: TeamStatus = TeamStatus()


def _moment(field: str, text: str) -> float:
    try:
        return parse_time(text.upper())  # RFC 3339 allows a small t and z
    except ValueError:
        raise ValueError(f"{field}: {text!r} is not a time like 2027-01-05T08:00:00Z") from None
