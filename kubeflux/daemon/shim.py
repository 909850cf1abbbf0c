"""Adds a shim, and the controllers that go with it, to a daemon."""

from collections import Counter
from functools import partial

from kubeflux import metrics
from kubeflux.controllers.dispatch.offers import Offers
from kubeflux.controllers.extender import Extender
from kubeflux.controllers.gang_status import GangStatus
from kubeflux.controllers.holds import Holds
from kubeflux.controllers.kueue import KueueFit
from kubeflux.daemon.process import Daemon
from kubeflux.shim.build import Parts
from kubeflux.shim.needs import waiting_pods
from kubeflux.shim.scheduler import Scheduler
from kubeflux.web.health import serve_http, tls_for
from kuberuntime.client import Client
from kuberuntime.informers import InformerCache
from sidecar.api.wire import Allocator


def add_shim(
    daemon: Daemon, client: Client, cache: InformerCache, allocator: Allocator, extender: str | None
) -> None:
    consent = Extender()
    guests = dict.fromkeys(daemon.config.extender.scheduler_names if extender else (), consent)
    consent.parts = parts = Parts(daemon.config, client, cache, allocator, guests=guests)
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
        lambda: "the sidecar is away" if daemon.leading and not parts.session.id else None
    )
    daemon.status.on_scrape.append(lambda: _measure(parts))


def _measure(parts: Parts) -> None:
    queued = {entry.candidate.info: entry for entry in parts.queue}
    pods: Counter[str] = Counter()
    for info in parts.gang_cache.by_id.values():
        if entry := queued.get(info):
            queue = "active" if entry.refused is None else "unschedulable"
        else:
            queue = "active" if info.busy else "backoff" if info.not_before > parts.clock() else "gated"
        pods[queue] += len(waiting_pods(parts.gang_cache, info))
    for queue in ("active", "backoff", "unschedulable", "gated"):
        metrics.PENDING.labels(queue).set(pods[queue])
    metrics.HALF_BOUND.set(sum(info.forming is not None for info in parts.gang_cache.by_id.values()))
    metrics.UNSENT.set(len(parts.backlog))
