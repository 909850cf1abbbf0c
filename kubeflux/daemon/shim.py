"""Adds a shim, and the controllers that go with it, to a daemon."""

import time
from functools import partial

from kubeflux import metrics
from kubeflux.controllers.dispatch.offers import Offers
from kubeflux.controllers.extender import Consent, Extender
from kubeflux.controllers.gang_status import GangStatus
from kubeflux.controllers.kueue import KueueFit
from kubeflux.controllers.team_status import TeamStatusWriter
from kubeflux.controllers.volcano_status import VOLCANO, VolcanoStatus
from kubeflux.daemon.process import Daemon
from kubeflux.shim.build import Shim
from kubeflux.web.health import serve_http, tls_for
from kuberuntime.client import Client
from kuberuntime.informers import InformerCache
from sidecar.api.wire import Allocator


def add_shim(
    daemon: Daemon, client: Client, cache: InformerCache, allocator: Allocator, extender: str | None
) -> None:
    config = daemon.config
    consent = Consent(client, config.extender.gather_timeout)
    guests = dict.fromkeys(config.extender.scheduler_names if extender else (), consent)
    shim = Shim(config, client, cache, allocator, guests=guests)
    if extender:
        tls = tls_for(extender, daemon.options.access)
        server = Extender(
            consent, client, shim.gangs, shim.profiles, shim.reports, shim.refusals, config.sidecar.limits
        )
        daemon.manager.add("extender", partial(serve_http, server.application(), extender, tls))
    daemon.manager.add("reports", shim.backlog.run, lambda: shim.backlog.flush(timeout=1))
    status = GangStatus(client, cache, shim.backlog, shim.gangs, time.time)
    shim.binder.subscribe(status.on_placed)
    daemon.when_leading("gang status", status.run, reading=cache)
    teams = TeamStatusWriter(client, cache, shim.backlog, shim.read_model.teams, time.time)
    daemon.when_leading("team status", teams.run, reading=cache)
    daemon.status.on_scrape.append(teams.measure)
    if VOLCANO in shim.profiles.own:
        phases = VolcanoStatus(client, cache, shim.backlog, shim.gangs)
        daemon.when_leading("Volcano's phases", phases.run, reading=cache)
    offers = Offers(client, cache, shim.holds, shim.session).controller
    shim.scheduler.on_session(offers.on_session)
    daemon.when_leading("offers", offers.run)
    if config.kueue.enabled:
        fit = KueueFit(config.kueue, client, cache, shim.gangs, shim.holds, shim.session, time.time)
        shim.scheduler.on_session(fit.workloads.on_session)
        daemon.when_leading("Kueue's checks", fit.checks.run)
        daemon.when_leading("Kueue's workloads", fit.workloads.run)
    daemon.when_leading("scheduler", shim.scheduler.run, shim.scheduler.stop)
    daemon.status.checks.append(
        lambda: "the sidecar is away" if daemon.leading and not shim.session.id else None
    )
    daemon.status.on_scrape.append(lambda: _measure(shim))


def _measure(shim: Shim) -> None:
    pods = shim.read_model.pending_pods()
    for queue in ("active", "backoff", "unschedulable", "gated"):
        metrics.PENDING.labels(queue).set(pods[queue])
    metrics.HALF_BOUND.set(sum(info.life.partial is not None for info in shim.gangs))
    metrics.UNSENT.set(len(shim.backlog))
