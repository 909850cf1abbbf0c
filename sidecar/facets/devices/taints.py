"""Device taints: those of a slice, and those that DeviceTaintRules add."""

from collections.abc import Callable, Iterator, Sequence

import structlog
from msgspec.structs import replace

from kuberuntime import kinds
from kuberuntime.cache import Cache
from kuberuntime.objects.core import Taint, Toleration
from kuberuntime.objects.dra import Device, DeviceTaintRuleSpec, DeviceTaintSelector, ResourceSliceSpec
from kuberuntime.selectors import tolerates
from sidecar.facets.devices.cel import SelectorError, selector

_REPELLING = ("NoSchedule", "NoExecute")  # the API says that an unknown effect is none

log = structlog.get_logger()


def repelling(device: Device, tolerations: Sequence[Toleration] = ()) -> Taint | None:
    """A taint that keeps the device from a request with these tolerations."""
    for taint in device.taints:
        if taint.effect in _REPELLING and not tolerates(tolerations, taint):
            return taint
    return None


def covers(chosen: DeviceTaintSelector, spec: ResourceSliceSpec) -> bool:
    return chosen.driver in ("", spec.driver) and chosen.pool in ("", spec.pool.name)


class TaintRules:
    def __init__(self, cache: Cache, changed: Callable[[DeviceTaintSelector], object]) -> None:
        """`changed` hears of each selector whose devices may now have other taints."""
        self._changed = changed
        self._classes = cache.store(kinds.DEVICE_CLASS)
        # A server may serve a rule in several versions. A taint that is there twice does no more.
        self._stores = [cache.digest(kind, lambda rule: rule.spec) for kind in kinds.DEVICE_TAINT_RULES]
        for store in self._stores:
            store.subscribe(self._on_rule)
        self._classes.subscribe(lambda _old, _new: self._on_class())

    def applied_to(self, spec: ResourceSliceSpec) -> ResourceSliceSpec:
        """The slice as if its driver had published the rules' taints."""
        if not (rules := [(chosen, taint) for chosen, taint in self._rules() if covers(chosen, spec)]):
            return spec
        devices = []
        for device in spec.devices:
            added = (taint for chosen, taint in rules if self._selects(chosen, spec.driver, device))
            devices.append(replace(device, taints=(*device.taints, *added)))
        return replace(spec, devices=tuple(devices))

    def _rules(self) -> Iterator[tuple[DeviceTaintSelector, Taint]]:
        for rule in (each for store in self._stores for each in store.values()):
            if rule.device_selector is not None:
                yield rule.device_selector, rule.taint

    def _selects(self, chosen: DeviceTaintSelector, driver: str, device: Device) -> bool:
        if chosen.device not in ("", device.name):
            return False
        selectors = chosen.selectors
        if chosen.device_class_name:
            if (device_class := self._classes.get(chosen.device_class_name)) is None:
                return False
            selectors += device_class.spec.selectors
        return all(_matches(each.cel.expression, driver, device) for each in selectors if each.cel)

    def _on_rule(self, old: DeviceTaintRuleSpec | None, new: DeviceTaintRuleSpec | None) -> None:
        for chosen in {rule.device_selector for rule in (old, new) if rule}:
            if chosen is not None:
                self._changed(chosen)
        for each in new.device_selector.selectors if new and new.device_selector else ():
            try:
                selector(each.cel.expression if each.cel else "true")
            except SelectorError as error:
                log.warning("a DeviceTaintRule's selector is taken to match every device", error=str(error))

    def _on_class(self) -> None:
        for chosen, _ in self._rules():
            if chosen.device_class_name:
                self._changed(chosen)


def _matches(expression: str, driver: str, device: Device) -> bool:
    try:
        compiled = selector(expression)
    except (
        SelectorError
    ):  # the API server compiled it, so its taint is on some devices, and we cannot tell which
        return True
    try:
        return compiled(driver, device)
    except SelectorError:  # as in kube-scheduler and the eviction controller
        return False
