"""Finds the scheduler that the chart has installed in a cluster."""

from jobspec.documents import parse_document
from kubeflux.config import Config, parse_config
from kuberuntime import kinds
from kuberuntime.api import Api
from kuberuntime.errors import ApiError, NotFound
from kuberuntime.kinds import Json, Kind
from sidecar.api.annotations import CONFIG

_CONFIG_MAP: Kind[Json] = kinds.register("v1", "ConfigMap", "configmaps", dict)


async def installed_config(api: Api) -> Config | None:
    """Anyone can label a ConfigMap in a namespace of their own, so one in kube-system goes first."""
    labelled = await api.list(_CONFIG_MAP, labels=f"{CONFIG}=true")
    for found in sorted(labelled, key=lambda each: kinds.metadata_of(each).namespace != "kube-system"):
        name = f"ConfigMap {kinds.metadata_of(found).key}"
        return parse_config(parse_document(found.get("data", {}).get("config.yaml", ""), name), name)
    return None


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
