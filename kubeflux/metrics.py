"""What /metrics shows. Those that begin with scheduler_ have the names of kube-scheduler's."""

from collections.abc import Iterator, Mapping, Sequence

from prometheus_client import REGISTRY, Counter, Gauge, Histogram, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

disable_created_metrics()  # type: ignore[no-untyped-call]

PENDING = Gauge("scheduler_pending_pods", "Pods that wait, by queue.", ["queue"])
ATTEMPTS = Counter(
    "scheduler_schedule_attempts", "Attempts to place a gang, by result.", ["profile", "result"]
)
TIME_TO_SCHEDULE = Histogram(
    "scheduler_pod_scheduling_sli_duration_seconds",
    "From the making of a gang's oldest waiting pod to its last bind.",
    buckets=[0.01 * 4**power for power in range(13)],
)
MATCH_TIME = Histogram(
    "scheduler_scheduling_algorithm_duration_seconds",
    "A batch's call to the sidecar, for each gang in it.",
    buckets=[0.00005 * 3**power for power in range(11)],
)
PREEMPTIONS = Counter("scheduler_preemption_attempts", "Preemptions that chose victims.")
VICTIMS = Histogram(
    "scheduler_preemption_victims", "Pods in each preemption.", buckets=[2**n for n in range(11)]
)
LEADER = Gauge("leader_election_master_status", "1 while this process schedules.", ["name"])

READY = Gauge("kubeflux_ready", "1 while /readyz succeeds.")
BINDS = Counter("kubeflux_binds", "Pods bound.")
REFUSALS = Counter("kubeflux_refusals", "Attempts that found no fit, by cause.", ["cause"])
HALF_BOUND = Gauge(
    "kubeflux_half_bound_gangs", "Gangs that have begun to bind and not reached their minimum."
)
RELEASED = Counter("kubeflux_released_gangs", "Half-bound gangs whose members were deleted at the deadline.")
REQUEUED = Counter("kubeflux_requeued_gangs", "Gangs that ran below their minimum for too long.")
HOLDS = Gauge("kubeflux_holds", "Open holds in the sidecar's ledger.")
NODES = Gauge("kubeflux_nodes", "Nodes in the sidecar's graph.")
WATCH_LAG = Gauge(
    "kubeflux_watch_silence_seconds", "The longest that any watch has not heard from the API server."
)
FORECASTS = Counter(
    "kubeflux_forecasts", "Gangs that were told a start and have started, by its basis.", ["basis"]
)
FORECASTS_KEPT = Counter(
    "kubeflux_forecasts_kept", "Of those, the ones that started by their first latest start.", ["basis"]
)
FORECASTS_CLOSE = Counter(
    "kubeflux_forecasts_close",
    "Of those, the ones that waited half to twice as long as first told.",
    ["basis"],
)
UNSENT = Gauge("kubeflux_unsent_reports", "Conditions and Events that are yet to be written.")


class Readings(Collector):
    """A gauge whose series are replaced all at once, so that none outlives its subject."""

    def __init__(self, name: str, documentation: str, labels: Sequence[str]) -> None:
        self.series: Mapping[tuple[str, ...], float] = {}
        self._name, self._documentation, self._labels = name, documentation, labels
        REGISTRY.register(self)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        family = GaugeMetricFamily(self._name, self._documentation, labels=self._labels)
        for labels, value in self.series.items():
            family.add_metric(labels, value)
        yield family


# Only the leader shows these. A team's figures include its descendants'; cpu is in cores, and memory in bytes.
TEAM_QUOTA = Readings("kubeflux_team_quota", "What a team is guaranteed.", ["team", "resource"])
TEAM_LIMIT = Readings("kubeflux_team_limit", "What a team may never pass.", ["team", "resource"])
TEAM_USED = Readings("kubeflux_team_used", "What a team's pods and holds take.", ["team", "resource"])
TEAM_BORROWED = Readings("kubeflux_team_borrowed", "What a team takes above its quota.", ["team", "resource"])
TEAM_WAITING = Readings("kubeflux_team_waiting_gangs", "A team's gangs that wait.", ["team"])
TEAM_MISTAKES = Readings("kubeflux_team_mistakes", "Mistakes that a Team's condition names.", ["team"])
