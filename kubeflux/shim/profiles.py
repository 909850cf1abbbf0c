"""The shim's profiles, and which of them a gang belongs to."""

from collections.abc import Mapping
from typing import Any

from kubeflux.framework import Gang
from kubeflux.shim.cache import GangCache, GangInfo
from kubeflux.shim.cycle import Rejected
from kubeflux.shim.runtime import Profile
from kubeflux.workloads.model import Incomplete


class Profiles:
    def __init__(self, own: Mapping[str, Profile], guests: Mapping[str, Profile], gangs: GangCache) -> None:
        """`guests` are other schedulers, whose gangs we place through the extender."""
        sorters = {tuple(hook.plugin for hook in each.hooks["sort_key"]) for each in own.values()}
        if len(sorters) > 1 or len(sorters.pop()) > 2:
            raise ValueError(
                "profiles share one queue, so they must all have the same QueueSort plugin, or none"
            )
        if both := sorted(own.keys() & guests.keys()):
            raise ValueError(f"extender.schedulerNames: {both[0]} is also the name of one of our profiles")
        self.own, self.all = own, {**own, **guests}
        self._first, self._gangs = next(iter(own.values())), gangs
        self._last_sort_key: Any = None

    def of(self, info: GangInfo) -> Profile:
        pod = next(iter(info.pods.values()), None)
        return self.all[pod.spec.scheduler_name] if pod else self._first

    def passes_through(self, info: GangInfo) -> bool:
        """Whether these pods are a guest's, and no gang, so that their own scheduler places them."""
        if self.of(info).name in self.own:
            return False
        declared = self._gangs.read(info)
        return not isinstance(declared, Incomplete) and declared.root.total_minimum <= 1

    def sort_key(self, gang: Gang) -> Any:
        key = self._first.sort_key(gang)
        try:  # a key that does not compare fails one gang here; in the queue's heap it would fail them all
            sorted([key, key if self._last_sort_key is None else self._last_sort_key])
        except TypeError as error:
            plugin = self._first.hooks["sort_key"][0].plugin
            raise Rejected(f"plugin {plugin} failed in sort_key: {error}") from None
        self._last_sort_key = key
        return key
