"""Adds a shim, and the controllers that go with it, to a daemon."""

from collections import Counter
from functools import partial

from kubeflux import metrics
from kubeflux.controllers.dispatch.offers import Offers
from kubeflux.controllers.gang_status import GangStatus
from kubeflux.controllers.kueue import KueueFit
from kubeflux.daemon import Daemon
from kubeflux.shim.assessment import waiting_pods
from kubeflux.shim.extender import Extender
from kubeflux.shim.holds import Holds
from kubeflux.shim.parts import Parts
from kubeflux.shim.scheduler import Scheduler
from kubeflux.status_page import serve_http, tls_for
from kuberuntime.client import Client
from kuberuntime.informers import InformerCache
from sidecar.wire import Books


def add_shim(
    daemon: Daemon, client: Client, cache: InformerCache, books: Books, extender: str | None
) -> None:
    consent = Extender()
    guests = dict.fromkeys(daemon.config.extender.scheduler_names if extender else (), consent)
    consent.parts = parts = Parts(daemon.config, client, cache, books, guests=guests)
    if extender:
        tls = tls_for(extender, daemon.options.access)
        daemon.manager.add("extender", partial(serve_http, consent.application(), extender, tls))
    scheduler = Scheduler(parts)
    daemon.manager.add("reports", parts.backlog.run, lambda: parts.backlog.flush(timeout=1))
    daemon.when_leading("gang status", GangStatus(parts).run, reading=cache)
    holds = Holds(parts)
    daemon.when_leading("offers", Offers(parts, holds).controller.run)
    if daemon.config.kueue.enabled:
        fit = KueueFit(parts, holds)
        daemon.when_leading("Kueue's checks", fit.checks.run)
        daemon.when_leading("Kueue's workloads", fit.workloads.run)
    daemon.when_leading("scheduler", scheduler.run, scheduler.stop)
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
