"""Manifests in an older API version, rewritten in the one that we read, as the API server would."""

from collections.abc import Callable
from typing import Any

from kuberuntime.kinds import Json

_DRA = "resource.k8s.io/v1"
_EVERY = "[]"


def upgraded(document: Json) -> Json:
    """What is malformed is passed on as it is, for the decoder to name."""
    version, kind = document["apiVersion"], document["kind"]
    if version not in (f"{_DRA}beta1", f"{_DRA}beta2"):
        return document
    if version == f"{_DRA}beta1" and kind in _SINCE_V1BETA1:  # v1beta2 has the fields of v1
        path, change = _SINCE_V1BETA1[kind]
        document = _changed(document, path.split("."), change)
    return document | {"apiVersion": _DRA}


def _changed(value: Any, path: list[str], change: Callable[[Json], Json]) -> Any:
    if not path:
        return change(value) if isinstance(value, dict) else value
    step, *rest = path
    if step == _EVERY and isinstance(value, list):
        return [_changed(each, rest, change) for each in value]
    if isinstance(value, dict) and step in value:
        return value | {step: _changed(value[step], rest, change)}
    return value


def _request(request: Json) -> Json:
    """All but a request's name moved under `exactly`."""
    if request.get("firstAvailable") or "exactly" in request:
        return request
    exactly = {key: value for key, value in request.items() if key != "name"}
    return {"name": request.get("name", ""), "exactly": exactly}


def _device(device: Json) -> Json:
    """All but a device's name moved out of `basic`."""
    basic = device.get("basic")
    return basic | device if isinstance(basic, dict) else device


_SINCE_V1BETA1 = {
    "ResourceClaim": ("spec.devices.requests.[]", _request),
    "ResourceClaimTemplate": ("spec.spec.devices.requests.[]", _request),
    "ResourceSlice": ("spec.devices.[]", _device),
}
