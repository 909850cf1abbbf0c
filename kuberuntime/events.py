"""Events (events.k8s.io/v1), written when the backlog has time."""

import socket
import time
from functools import partial
from typing import Any

from kuberuntime.api import Api
from kuberuntime.backlog import Backlog
from kuberuntime.kinds import EVENT, Kind
from kuberuntime.objects.meta import ObjectMeta, format_time

_NOTE_BYTES = 1024
_NAME_PREFIX = 230  # leaves room for the suffix within 253 characters


class EventRecorder:
    def __init__(self, api: Api, backlog: Backlog, controller: str, instance: str | None = None) -> None:
        self._api = api
        self._backlog = backlog
        self._controller = controller
        self._instance = (instance or f"{controller}-{socket.gethostname()}")[:128]
        self._last_stamp = 0

    def record(
        self,
        kind: Kind[Any],
        metadata: ObjectMeta,
        reason: str,
        note: str,
        *,
        action: str,
        warning: bool = False,
    ) -> None:
        """Returns at once. Of unwritten events with one object and reason, only the latest is kept."""
        # The stamp also names the event, so a repeated write cannot make two.
        self._last_stamp = stamp = max(time.time_ns(), self._last_stamp + 1)
        about = (kind.api_version, kind.kind, metadata.namespace, metadata.name, metadata.uid)
        self._backlog.submit(
            (about, reason), partial(self._write, about, stamp, reason, note, action, warning)
        )

    async def _write(
        self, about: tuple[str, ...], stamp: int, reason: str, note: str, action: str, warning: bool
    ) -> None:
        regarding = dict(zip(("apiVersion", "kind", "namespace", "name", "uid"), about, strict=True))
        event = {
            "apiVersion": EVENT.api_version,
            "kind": EVENT.kind,
            "metadata": {"name": f"{regarding['name'][:_NAME_PREFIX].rstrip('.-')}.{stamp:x}"},
            "eventTime": format_time(stamp / 1e9, micro=True),
            "reportingController": self._controller,
            "reportingInstance": self._instance,
            "regarding": regarding,
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "action": action,
            "note": _shortened(note),
        }
        await self._api.post(EVENT, f"{regarding['namespace'] or 'default'}/", event)


def _shortened(note: str) -> str:
    encoded = note.encode(errors="replace")
    if len(encoded) > _NOTE_BYTES:
        return encoded[: _NOTE_BYTES - 3].decode(errors="ignore") + "..."
    return encoded.decode()
