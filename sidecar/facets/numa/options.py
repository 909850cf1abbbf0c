"""Asks each NUMA node's kubelet for the options that exporters do not publish, where we have the right to.

What it learns goes on the node's NodeResourceTopology, so that a successor and a dry run know it too.
"""

import asyncio
from functools import partial

import msgspec
import structlog

from kuberuntime import kinds
from kuberuntime.api import Api
from kuberuntime.controller import Controller
from kuberuntime.errors import ApiError, NotFound
from kuberuntime.kinds import Json
from kuberuntime.objects.topology import NodeResourceTopology
from sidecar.api.annotations import KUBELET_OPTIONS, PUBLISHED
from sidecar.facets.base import Facet, Writes
from sidecar.facets.numa.reading import KubeletOptions
from sidecar.state.context import Context

_AGAIN = 3600.0  # seconds; kubelet's options change only when it is restarted
_AFTER_FAILURE = 300.0
_PATIENCE = 5.0
_TRUE = ("1", "t", "true")  # as Go reads a flag

log = structlog.get_logger()


def options_in(configz: Json) -> str:
    """The annotation's text for a kubelet's /configz. Empty if no option that we model is on."""
    config = configz.get("kubeletconfig") or {}

    def is_on(section: str, option: str) -> bool:
        return str((config.get(section) or {}).get(option, "")).lower() in _TRUE

    whole_cores = config.get("cpuManagerPolicy") == "static" and is_on(
        "cpuManagerPolicyOptions", "full-pcpus-only"
    )
    closest = is_on("topologyManagerPolicyOptions", "prefer-closest-numa-nodes")
    return (
        msgspec.json.encode(KubeletOptions(1, whole_cores, closest)).decode()
        if whole_cores or closest
        else ""
    )


class KubeletConfigs(Facet, Writes):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._noted = context.cache.digest(kinds.NODE_RESOURCE_TOPOLOGY, _noted)
        self._asker: Controller[str] | None = None
        self._forbidden_until = 0.0
        self._noted.subscribe(self._on_topology)

    async def run(self, api: Api) -> None:
        self._asker = Controller("kubelet's options", partial(self._ask, api), workers=2)
        try:
            for name, _ in self._noted.items():
                self._asker.enqueue(name)
            await self._asker.run()
        finally:
            self._asker = None

    def _on_topology(self, old: tuple[str, str] | None, new: tuple[str, str] | None) -> None:
        """An exporter that replaces the whole object drops our annotation."""
        if self._asker and new and (old is None or (old[1] and not new[1])):
            self._asker.enqueue(new[0])

    async def _ask(self, api: Api, name: str) -> float | None:
        now = asyncio.get_running_loop().time()
        if name not in self._noted:
            return None
        if now < self._forbidden_until:
            return self._forbidden_until - now
        try:
            configz = await api.get(kinds.NODE.raw, name, subresource="proxy/configz", timeout=_PATIENCE)
        except (ApiError, OSError, ValueError) as error:
            if isinstance(error, ApiError) and error.code == 403 and now >= self._forbidden_until:
                log.info("kubelets are not asked for their options", why=str(error))
                self._forbidden_until = now + _AGAIN
            return _AFTER_FAILURE
        text, noted = options_in(configz), self._noted.get(name)
        if noted and noted[1] != text:
            change = {"metadata": {"annotations": {KUBELET_OPTIONS: text or None}}}
            try:
                await api.patch(kinds.NODE_RESOURCE_TOPOLOGY, name, change)
            except NotFound:
                return None
        return _AGAIN


def _noted(nrt: NodeResourceTopology) -> tuple[str, str] | None:
    """Its name and our annotation. One that `graph publish` made speaks for no kubelet."""
    notes = nrt.metadata.annotations
    return None if PUBLISHED in notes else (nrt.metadata.name, notes.get(KUBELET_OPTIONS, ""))
