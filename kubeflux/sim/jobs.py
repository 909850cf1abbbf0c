"""What a job log says of a job, the cluster that it is replayed on, and what became of it."""

from dataclasses import dataclass

MAX_PODS = 10_000


@dataclass(frozen=True, slots=True)
class Job:
    """Times are seconds. An empty text is unknown."""

    submit: float
    duration: float
    pods: int = 1
    gpus_per_pod: int | None = None
    """None or 0: each pod takes a whole node."""
    user: str = ""
    team: str = ""
    name: str = ""
    requested: float | None = None
    id: str = ""
    line: int = 0


@dataclass(frozen=True, slots=True)
class Cluster:
    nodes: int
    gpus: int
    """Of each node."""

    def pods_per_node(self, job: Job) -> int:
        return self.gpus // job.gpus_per_pod if job.gpus_per_pod else 1

    def fits(self, job: Job) -> bool:
        return job.pods <= min(self.nodes * self.pods_per_node(job), MAX_PODS)

    def share(self, job: Job) -> float:
        """How much of the cluster it takes, from 0 to 1."""
        return job.pods * (job.gpus_per_pod / self.gpus if job.gpus_per_pod else 1) / self.nodes


@dataclass(slots=True)
class Outcome:
    """Times are on the clock of `Job.submit`. `estimate` and `latest` are what it was told on submission."""

    job: Job
    start: float | None = None
    end: float | None = None
    estimate: float | None = None
    latest: float | None = None
    reclaimed: bool = False
    """The scheduler ended it, for outstaying its stated time or for a team's quota."""
    team: str = ""
    """The Team that it belonged to."""

    @property
    def wait(self) -> float:
        assert self.start is not None
        return self.start - self.job.submit
