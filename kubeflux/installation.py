"""Finds the scheduler that the chart has installed in a cluster."""

from base64 import b64decode

from graphs import parse_graph
from jobspec.documents import parse_document
from kubeflux.config import Config, parse_config
from kuberuntime import kinds
from kuberuntime.api import Api
from kuberuntime.errors import ApiError, NotFound
from kuberuntime.kinds import Json
from sidecar.api.annotations import CONFIG, INSTALLED_TOPOLOGY
from sidecar.api.history import StoredHistory, read_history
from sidecar.api.topology import Topology, topology_of
from sidecar.api.usage import StoredUsage, read_usage, usage_key


async def installed_config(api: Api) -> Config | None:
    if (found := await _config_map(api)) is None:
        return None
    name = f"ConfigMap {kinds.metadata_of(found).key}"
    return parse_config(parse_document(found.get("data", {}).get("config.yaml", ""), name), name)


async def installed_topology(api: Api) -> Topology | None:
    if (found := await _config_map(api)) is None:
        return None
    meta = kinds.metadata_of(found)
    name, _, key = meta.annotations.get(INSTALLED_TOPOLOGY, "").partition("/")
    if not name:
        return None
    source = f"ConfigMap {meta.namespace}/{name}"
    try:
        holder = await api.get(kinds.CONFIG_MAP, f"{meta.namespace}/{name}")
    except NotFound:
        holder = {}
    if not (text := holder.get("data", {}).get(key) or b64decode(holder.get("binaryData", {}).get(key, ""))):
        raise ValueError(f"the installed topology is missing: there is no {source} with the key {key}")
    return topology_of(parse_graph(text, source), source)


async def installed_history(api: Api, config: Config) -> StoredHistory | None:
    try:
        return read_history(await api.get(kinds.CONFIG_MAP, config.history))
    except NotFound:
        return None


async def installed_usage(api: Api, config: Config) -> StoredUsage | None:
    try:
        return read_usage(await api.get(kinds.CONFIG_MAP, usage_key(config.history)))
    except NotFound:
        return None


async def _config_map(api: Api) -> Json | None:
    """Anyone can label a ConfigMap in a namespace of their own, so one in kube-system goes first."""
    labelled = await api.list(kinds.CONFIG_MAP, labels=f"{CONFIG}=true")
    return min(labelled, key=lambda each: kinds.metadata_of(each).namespace != "kube-system", default=None)


async def leading_pod(api: Api) -> tuple[str, str] | None:
    """Its namespace and name; None if the chart is not installed."""
    try:
        if (config := await installed_config(api)) is None:
            return None
        namespace = config.leader_election.namespace
        holder = (await api.get(kinds.LEASE, f"{namespace}/{config.lease}")).spec.holder_identity
    except NotFound:
        holder = ""
    except ApiError as error:
        raise (ConnectionError if error.transient else ValueError)(
            f"cannot look for the scheduler in the cluster: {error}"
        ) from None
    if not holder:
        raise ConnectionError("kubeflux is installed in the cluster, but none of its pods leads")
    return namespace, holder.partition("_")[0]
