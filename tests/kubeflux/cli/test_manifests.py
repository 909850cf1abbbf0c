"""Manifests that kubectl applies, although they are not written as we would write them."""

import json
from pathlib import Path

import pytest

from kubeflux.answers.manifests import read_manifests
from kubeflux.lab import builders as b
from tests.support.commands import kubeflux

SNAPSHOT = Path(__file__).parent / "snapshot-v1.json"
EXACTLY = {"deviceClassName": "gpu", "count": 2, "selectors": [{"cel": {"expression": "true"}}]}
EITHER = {"name": "either", "firstAvailable": [{"name": "big", **EXACTLY}]}
DEVICE = {"attributes": {"model": {"string": "a"}}, "capacity": {"memory": {"value": "80Gi"}}}


def read(version, kind, spec):
    (found,) = read_manifests("m.yaml", [b.manifest(version, kind, "x", spec=spec)], "default", 0)
    return found.obj


def asking(*requests):
    return {"devices": {"requests": list(requests)}}


OLD_CLAIM = asking({"name": "card", **EXACTLY}, EITHER)
CLAIM = asking({"name": "card", "exactly": EXACTLY}, EITHER)


@pytest.mark.parametrize(
    ("kind", "v1beta1", "v1"),
    [
        ("ResourceClaim", OLD_CLAIM, CLAIM),
        ("ResourceClaimTemplate", {"spec": OLD_CLAIM}, {"spec": CLAIM}),
        (
            "ResourceSlice",
            {"devices": [{"name": "d", "basic": DEVICE}]},
            {"devices": [{"name": "d", **DEVICE}]},
        ),
        ("DeviceClass", {"selectors": EXACTLY["selectors"]}, {"selectors": EXACTLY["selectors"]}),
    ],
)
def test_the_beta_versions_of_dra_mean_what_v1_does(kind, v1beta1, v1):
    expected = read("resource.k8s.io/v1", kind, v1)
    assert read("resource.k8s.io/v1beta1", kind, v1beta1) == expected
    assert read("resource.k8s.io/v1beta2", kind, v1) == expected


@pytest.mark.parametrize(
    ("version", "kind", "spec", "words"),
    [
        ("resource.k8s.io/v1alpha3", "ResourceClaim", {}, "write resource.k8s.io/v1$"),
        ("apps/v1beta2", "Deployment", {}, "write apps/v1$"),
        ("resource.k8s.io/v1beta1", "ResourceClaim", asking(3), r"spec.devices.requests\[0\]"),
    ],
)
def test_a_refusal_says_what_to_write_or_where(version, kind, spec, words):
    with pytest.raises(ValueError, match=f"m.yaml: {kind} x: .*{words}"):
        read(version, kind, spec)


async def test_of_a_repeated_key_the_last_counts_with_a_warning():
    pod = """apiVersion: v1
kind: Pod
metadata: {name: twice}
spec:
  containers:
    - resources: {limits: {cpu: 99}}
      resources: {limits: {cpu: 1}}
"""
    done = await kubeflux("whatif", "--snapshot", SNAPSHOT, "-f", "-", "-o", "json", stdin=pod)
    assert list(json.loads(done.out)["gangs"][0]["placement"].values()) == ["n0"]
    assert "line 7: the key 'resources' appears twice; the last one counts" in done.err
