"""The run times that a scheduler has learned, as a ConfigMap and a snapshot keep them."""

from typing import Annotated

import msgspec
from msgspec import Meta

from kuberuntime import kinds
from kuberuntime.kinds import Json
from sidecar.api.annotations import LONGEST

VERSION = 1
FILE = "history.json"
"""The key in the ConfigMap."""


class StoredHistory(msgspec.Struct, frozen=True):
    version: Annotated[int, Meta(ge=VERSION, le=VERSION)]
    through: float
    """When it was written. Its writer had counted every run that ended before."""
    runs: dict[str, list[Annotated[int, Meta(gt=0, le=LONGEST)]]]
    """Seconds, by key. Keys and runs are both oldest first."""


def read_history(config_map: Json) -> StoredHistory | None:
    """None if it holds none. A ValueError names the ConfigMap, and says what is wrong."""
    if (text := (config_map.get("data") or {}).get(FILE)) is None:
        return None
    try:
        return msgspec.json.decode(text, type=StoredHistory)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"ConfigMap {kinds.metadata_of(config_map).key}: {FILE}: {error}") from None
