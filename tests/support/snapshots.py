"""Snapshots made of manifests, for dry runs."""

from kubeflux.answers.snapshot import Snapshot
from kubeflux.config import Config
from kubeflux.lab import builders as b
from kuberuntime import kinds
from kuberuntime.objects.meta import format_time

NOW = 1_800_000_000


def snapshot(*manifests):
    flat = [one for each in manifests for one in ([each] if isinstance(each, dict) else each)]
    aged = [
        each | {"metadata": each["metadata"] | {"creationTimestamp": format_time(NOW - 1)}} for each in flat
    ]
    return Snapshot(
        NOW, Config(), [(kinds.lookup(each["apiVersion"], each["kind"]), b.typed(each)) for each in aged]
    )


def running(name, node, runtime="1h", **shape):
    return b.pod(name, **{"gpus": 8, "nodeName": node, "annotations": {b.EXPECTED_RUNTIME: runtime}, **shape})
