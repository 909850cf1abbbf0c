"""Adds a shim, and the controllers that go with it, to a daemon."""

from collections import Counter

from kubeflux import metrics
from kubeflux.daemon import Daemon
from kubeflux.shim.assessment import waiting_pods
from kubeflux.shim.parts import Parts
from kubeflux.shim.scheduler import Scheduler
from kuberuntime.client import Client
from kuberuntime.informers import InformerCache
from sidecar.wire import Books


def add_shim(
    daemon: Daemon, client: Client, cache: InformerCache, books: Books, extender: str | None
) -> None:
    parts = Parts(daemon.config, client, cache, books)
    scheduler = Scheduler(parts)
    daemon.manager.add("reports", parts.backlog.run, lambda: parts.backlog.flush(timeout=1))
    daemon.when_leading("scheduler", cache, scheduler.run, scheduler.stop)
    daemon.status.checks.append(
        lambda: "the sidecar is away" if daemon.leading and not parts.link.session else None
    )
    daemon.status.on_scrape.append(lambda: _measure(parts))


def _measure(parts: Parts) -> None:
    queued = {entry.candidate.record: entry for entry in parts.queue}
    pods: Counter[str] = Counter()
    for record in parts.roster.gangs.values():
        if entry := queued.get(record):
            queue = "active" if entry.refused is None else "unschedulable"
        else:
            queue = "active" if record.busy else "backoff" if record.not_before > parts.clock() else "gated"
        pods[queue] += len(waiting_pods(parts.roster, record))
    for queue in ("active", "backoff", "unschedulable", "gated"):
        metrics.PENDING.labels(queue).set(pods[queue])
    metrics.HALF_BOUND.set(sum(record.forming is not None for record in parts.roster.gangs.values()))
    metrics.UNSENT.set(len(parts.backlog))
