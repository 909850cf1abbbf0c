"""kube-scheduler as an oracle. On seeded random clusters, we agree on whether a pod fits, and it accepts our node."""

import asyncio
import random

import pytest

from kubeflux.answers.dry_run import DryRun
from kubeflux.answers.snapshot import take_snapshot
from kubeflux.config import Config
from kubeflux.lab import builders as b
from kuberuntime import kinds
from tests.support import cards

ZONE, REQUIRED = "topology.kubernetes.io/zone", "requiredDuringSchedulingIgnoredDuringExecution"
CLUSTERS, PODS = 2, 40
CARD_CLUSTERS, CARD_PODS = 1, 24


def some(rng, chance, value):
    return value if rng.random() < chance else {}


def selector(rng):
    expression = {"key": "app", "operator": rng.choice(["In", "NotIn"]), "values": rng.sample("xyz", 2)}
    return rng.choice([{"matchLabels": {"app": rng.choice("xyz")}}, {"matchExpressions": [expression]}])


def pod_term(rng):
    scope = rng.choice(
        [
            {},
            {},
            {"namespaces": ["other"]},
            {"namespaceSelector": {}},
            {"namespaceSelector": {"matchLabels": {"team": "a"}}},
        ]
    )
    return {"topologyKey": rng.choice([ZONE, b.HOST]), "labelSelector": selector(rng), **scope}


def port(rng):
    return [
        {
            "containerPort": 80,
            "hostPort": rng.choice([80, 81]),
            "hostIP": rng.choice(["", "10.0.0.1", "10.0.0.2"]),
        }
    ]


def constrained_cluster(rng):
    yield b.namespace("other", {"team": "a"})
    for i in range(6):
        labels = some(rng, 0.85, {ZONE: f"z{i % 3}"}) | some(rng, 0.7, {"tier": str(rng.randrange(3))})
        taint = {
            "key": rng.choice("st"),
            "value": "v",
            "effect": rng.choice(["NoSchedule", "NoExecute", "PreferNoSchedule"]),
        }
        yield b.node(
            f"n{i}", cpu=8, gpus=rng.choice([0, 2]), labels=labels, **some(rng, 0.3, {"taints": [taint]})
        )
    for i in range(10):
        spec = some(rng, 0.2, {"affinity": {"podAntiAffinity": {REQUIRED: [pod_term(rng)]}}})
        spec["containers"] = [b.container(cpu=rng.choice([1, 2]), **some(rng, 0.4, {"ports": port(rng)}))]
        namespace = rng.choice(["default", "default", "other"])
        yield b.pod(
            f"old{i}",
            namespace=namespace,
            labels={"app": rng.choice("xyz")},
            nodeName=f"n{i % 6}",
            scheduler="none",
            **spec,
        )


def constrained_pod(rng):
    requirement = {
        "key": "tier",
        "operator": rng.choice(["In", "NotIn", "Gt", "Lt"]),
        "values": [str(rng.randrange(3))],
    }
    spread = {
        "topologyKey": rng.choice([ZONE, b.HOST]),
        "maxSkew": 1,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": selector(rng),
    }
    spread |= (
        some(rng, 0.3, {"minDomains": 4})
        | some(rng, 0.3, {"nodeTaintsPolicy": "Honor"})
        | some(rng, 0.3, {"nodeAffinityPolicy": "Ignore"})
    )
    affinity = some(
        rng, 0.3, {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [requirement]}]}}}
    )
    for kind in ("podAffinity", "podAntiAffinity"):
        affinity |= some(rng, 0.3, {kind: {REQUIRED: [pod_term(rng) for _ in range(rng.randint(1, 2))]}})
    spec = {
        "labels": {"app": rng.choice("xyz")},
        "affinity": affinity,
        "tolerations": [{"key": rng.choice("st"), "operator": "Exists"}],
    }
    spec["containers"] = [
        b.container(
            cpu=rng.choice(["100m", 4, 6]), gpus=rng.choice([0, 0, 1]), **some(rng, 0.3, {"ports": port(rng)})
        )
    ]
    spec |= some(rng, 0.2, {"initContainers": [b.container("proxy", cpu=1, restartPolicy="Always")]})
    return [], spec | some(rng, 0.4, {"topologySpreadConstraints": [spread]}) | some(
        rng, 0.2, {"nodeSelector": {ZONE: "z1"}}
    )


def device_cluster(rng):
    yield b.device_class()
    yield from b.nodes(3)
    for node in range(3):
        memories = [rng.choice(["40Gi", "80Gi"]) for _ in range(rng.randint(1, 5))]
        yield b.resource_slice(
            f"n{node}",
            [b.device(f"d{i}", memory=each, numa=rng.randrange(2)) for i, each in enumerate(memories)],
        )


def device_pod(rng):
    # kube-scheduler gives up on every node when All breaks a constraint on one, and we do not.
    constraints = [{"matchAttribute": f"{b.DRIVER}/numa"}] * (rng.random() < 0.4)

    # And as a later subrequest, All gets only some of the devices that match from kube-scheduler 1.34.
    def ask(may_be_all=True):
        fact = f"device.%s['{b.DRIVER}']."
        expressions = [
            fact % "capacity" + "memory.compareTo(quantity('65536Mi')) > 0",
            fact % "attributes" + "numa == 1",
        ]
        amount = rng.choice(
            [
                {"count": 1},
                {"count": 1},
                {"count": 2},
                {"allocationMode": "All"} if may_be_all and not constraints else {},
            ]
        )
        return {
            "deviceClassName": "gpu",
            "selectors": [{"cel": {"expression": e}} for e in expressions if rng.random() < 0.4],
            **amount,
        }

    def request(name):
        return {
            "name": name,
            **rng.choice([{"exactly": ask()}, {"firstAvailable": [{"name": n, **ask(False)} for n in "ab"]}]),
        }

    claims = [
        b.resource_claim(
            f"c{rng.getrandbits(40)}",
            *map(request, "rs"[: rng.randint(1, 2)]),
            constraints=constraints,
        )
        for _ in range(rng.randint(1, 2))
    ]
    return claims, {
        "resourceClaims": [
            {"name": f"c{i}", "resourceClaimName": c["metadata"]["name"]} for i, c in enumerate(claims)
        ]
    }


def card_cluster(rng):
    policies = [
        {},
        {"default": "20Gi", "validValues": ["20Gi", "40Gi", "80Gi"]},
        {"default": "16Gi", "validRange": {"min": "16Gi", "step": "16Gi", "max": "64Gi"}},
        {"default": "10Gi", "validRange": {"min": "10Gi"}},
    ]
    yield b.device_class()
    yield from b.nodes(3)
    for node in range(3):
        policy = rng.choice(policies)
        # kube-scheduler 1.34 checks the capacity of the wrong device of a slice, so each slice's devices are alike.
        groups = [[cards.shareable_gpu(f"gpu-{index}", **policy)] for index in range(rng.randrange(3))]
        groups += [[b.device(f"plain-{i}", memory="40Gi", quarters=2) for i in range(3)]] * (node == 2)
        # It also keeps the counters of a partition that it passes over for a taint, so partitions have none.
        for device in (each for group in groups for each in group):
            taint = {"key": rng.choice("st"), "effect": rng.choice(["NoSchedule", "NoExecute"])}
            device |= some(rng, 0.3, {"taints": [taint]})
        pool = [b.resource_slice(f"n{node}", group) for group in groups]
        pool += cards.pool(f"n{node}", partitioned=rng.randint(node == 0, 2))
        for index, each in enumerate(pool):
            each["metadata"]["name"], each["spec"]["pool"]["resourceSliceCount"] = (
                f"n{node}-{index}",
                len(pool),
            )
        yield from pool
    shareable = {"selectors": [{"cel": {"expression": f"device.attributes['{b.DRIVER}'].quarters == 0"}}]}
    chosen = rng.choice([{"device": "gpu-0"}, {"device": "plain-0"}, shareable])
    yield b.device_taint_rule("s", pool=f"n{rng.randrange(3)}", **chosen)


def card_pod(rng):
    # And it may give one request the same shareable device twice, which later releases do not.
    def ask():
        request = rng.choice(
            [
                cards.partition(rng.choice([1, 1, 2, 4]), count=rng.choice([1, 1, 2, 3])),
                cards.share(rng.choice([5, 20, 30, 50, 70])) if rng.random() < 0.8 else cards.partition(0),
            ]
        )
        toleration = {"operator": "Exists", **some(rng, 0.8, {"key": rng.choice("st")})}
        toleration |= some(rng, 0.3, {"effect": "NoSchedule"})
        return request["exactly"] | some(rng, 0.4, {"tolerations": [toleration]})

    def request(name):
        ways = {"firstAvailable": [{"name": each, **ask()} for each in "ab"]}
        return {"name": name, **(ways if rng.random() < 0.25 else {"exactly": ask()})}

    name = f"c{rng.getrandbits(40)}"
    claim = b.resource_claim(name, *map(request, "rs"[: rng.randint(1, 2)]))
    return [claim], {"resourceClaims": [{"name": "c", "resourceClaimName": name}]}


async def our_node(cluster, spec):
    await cluster.create(b.pod("ours", **spec))
    snapshot = await take_snapshot(cluster.client, Config())
    await cluster.remove("ours")
    (row,) = await DryRun(snapshot.cache(), snapshot.config, snapshot.taken).waiting()
    return row.placement.get("ours"), row.message


async def their_node(cluster, name, spec, node, stays=False):
    """A nominated node is tried first, and taken if it passes every filter."""
    await cluster.create(
        b.pod(name, scheduler="default-scheduler", schedulingGates=[{"name": "test"}], **spec)
    )
    if node:
        await cluster.patch(kinds.POD, name, {"status": {"nominatedNodeName": node}}, subresource="status")
    await cluster.patch(kinds.POD, name, {"spec": {"schedulingGates": None}})

    def decided(pod):
        return pod["spec"].get("nodeName") or any(
            c.get("reason") == "Unschedulable" for c in pod["status"]["conditions"]
        )

    pod = await cluster.poll(kinds.POD, name, decided)
    if not (stays and pod["spec"].get("nodeName")):
        await cluster.remove(name)
    return pod["spec"].get("nodeName")


async def agreed_fit(cluster, number, claims, spec, stays=False):
    ours, why = await our_node(cluster, spec)
    theirs = await their_node(cluster, f"theirs{number}", spec, ours, stays)
    if ours and not theirs:  # its watch of claims may have been behind its watch of pods
        await asyncio.sleep(2)
        theirs = await their_node(cluster, f"again{number}", spec, ours, stays)
    assert theirs == ours, (number, why, spec, claims)
    return ours is not None


@pytest.mark.parametrize("seed", range(CLUSTERS))
@pytest.mark.parametrize(
    ("make_cluster", "make_pod"), [(constrained_cluster, constrained_pod), (device_cluster, device_pod)]
)
async def test_we_agree_with_kube_scheduler(cluster, make_cluster, make_pod, seed):
    rng, verdicts = random.Random(seed), set()
    cluster.audit.enabled = False
    await cluster.create(make_cluster(rng))
    cluster.start_kube_scheduler()
    for number in range(PODS):
        claims, spec = make_pod(rng)
        await cluster.create(claims)
        verdicts.add(await agreed_fit(cluster, number, claims, spec))
        for name in (claim["metadata"]["name"] for claim in claims):
            await cluster.poll(
                kinds.RESOURCE_CLAIM, name, lambda claim: not claim["status"].get("allocation")
            )
            await cluster.delete(kinds.RESOURCE_CLAIM, name)
    assert verdicts == {True, False}


@pytest.mark.parametrize("seed", range(CARD_CLUSTERS))
async def test_we_agree_on_counters_capacities_and_taints_as_the_cards_fill(cluster, seed):
    """Each pod that fits stays, with the devices that kube-scheduler gave it."""
    rng, verdicts = random.Random(seed), set()
    cluster.audit.enabled = False
    await cluster.create(card_cluster(rng))
    cluster.start_kube_scheduler()
    for number in range(CARD_PODS):
        claims, spec = card_pod(rng)
        await cluster.create(claims)
        verdicts.add(await agreed_fit(cluster, number, claims, spec, stays=True))
    assert verdicts == {True, False}
