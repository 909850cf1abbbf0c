"""Objects, and parts of objects, that tests of backfill and preemption share."""

from kubeflux.lab import builders as b


def lasting(runtime):
    return {b.EXPECTED_RUNTIME: runtime}


def running(name, node, runtime=None, gpus=8, **spec):
    return b.pod(
        name, gpus=gpus, nodeName=node, scheduler="other", annotations=runtime and lasting(runtime), **spec
    )


def using(claim):
    return {"resourceClaims": [{"name": "gpu", "resourceClaimName": claim}]}


def allocated(name, node):
    result = {"request": "gpu", "driver": b.DRIVER, "pool": node, "device": "gpu-0"}
    return b.resource_claim(name) | {"status": {"allocation": {"devices": {"results": [result]}}}}


def budget(app, allowed):
    spec, status = {"selector": {"matchLabels": {"app": app}}}, {"disruptionsAllowed": allowed}
    return b.manifest("policy/v1", "PodDisruptionBudget", app, "default", spec=spec, status=status)


def volcano_group(name, **spec):
    return b.manifest("scheduling.volcano.sh/v1beta1", "PodGroup", name, "default", spec=spec)


def in_volcano(name):
    return {"annotations": {"scheduling.k8s.io/group-name": name}}


def owned(pod, api_version, kind, name, uid=""):
    owner = {"apiVersion": api_version, "kind": kind, "name": name, "uid": uid or name, "controller": True}
    return pod | {"metadata": pod["metadata"] | {"ownerReferences": [owner]}}
