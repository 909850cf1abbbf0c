from fractions import Fraction

import pytest

from kuberuntime import quantity
from kuberuntime.kinds import POD
from kuberuntime.pod_resources import pod_requests


def box(name="app", sidecar=False, **requests):
    return {"name": name, "resources": {"requests": requests}, "restartPolicy": "Always" if sidecar else None}


def running(asked, allocated):
    return {
        "name": "app",
        "resources": {"requests": {"cpu": asked}},
        "allocatedResources": {"cpu": allocated},
    }


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("500m", Fraction(1, 2)),
        ("1.5Gi", 3 * 2**29),
        ("2e3", 2000),
        ("1E", 10**18),
        ("1E-2", Fraction(1, 100)),
        (".5k", 500),
        ("100n", Fraction(1, 10**7)),
        (3, 3),
        (0.1, Fraction(1, 10)),
        ("-1Ki", -1024),
    ],
)
def test_quantities(text, value):
    assert quantity.exact(text) == value


@pytest.mark.parametrize("text", ["", "1K", "Gi", "1 Gi", "1e999999999", "nan", "1.2.3"])
def test_malformed_quantities(text):
    with pytest.raises(ValueError, match="is not a quantity"):
        quantity.exact(text)


def test_quantities_round_up_and_stay_within_int64():
    assert (quantity.milli("100n"), quantity.whole("1100m"), quantity.milli("8Ei")) == (1, 2, 2**63 - 1)


@pytest.mark.parametrize(
    ("resource", "text"),
    [
        ("cpu", "1500m"),
        ("cpu", "2"),
        ("memory", "1536Mi"),
        ("memory", "4G"),
        ("memory", "1025"),
        ("memory", "0"),
        ("x/gpu", "1024"),
    ],
)
def test_amounts_print_as_they_were_written(resource, text):
    assert quantity.format_amount(resource, quantity.amount(resource, text)) == text


@pytest.mark.parametrize(
    ("spec", "status", "expected"),
    [
        pytest.param({"containers": [box(cpu="1", memory="0")]}, {}, {"cpu": 1000}, id="zeros-are-left-out"),
        pytest.param(
            {"containers": [box(memory="500m"), box(memory="500m")]},
            {},
            {"memory": 1},
            id="rounds-after-summing",
        ),
        pytest.param(
            {"containers": [box(cpu=1, memory=9)], "initContainers": [box(cpu=2, memory=1)]},
            {},
            {"cpu": 2000, "memory": 9},
            id="init-is-a-maximum-per-resource",
        ),
        pytest.param(
            {
                "containers": [box(cpu=1)],
                "initContainers": [box(sidecar=True, cpu=1), box(cpu=4), box(sidecar=True, cpu=2)],
            },
            {},
            {"cpu": 5000},
            id="init-runs-beside-earlier-sidecars-only",
        ),
        pytest.param(
            {"containers": [box(cpu=1)], "initContainers": [box(sidecar=True, cpu=2)]},
            {},
            {"cpu": 3000},
            id="sidecars-stay",
        ),
        pytest.param(
            {
                "containers": [box(cpu=1, gpu=1)],
                "resources": {"requests": {"cpu": 3, "gpu": 5}},
                "overhead": {"cpu": "250m"},
            },
            {},
            {"cpu": 3250, "gpu": 1},
            id="pod-level-then-overhead",
        ),
        pytest.param(
            {"containers": [box(cpu=1)]},
            {"containerStatuses": [running(2, 3)]},
            {"cpu": 3000},
            id="shrinking-keeps-the-old-size",
        ),
        pytest.param(
            {"containers": [box(cpu=4)]},
            {"containerStatuses": [running(1, 1)]},
            {"cpu": 4000},
            id="growing-takes-the-new-size",
        ),
        pytest.param(
            {"containers": [box(cpu=99)]},
            {
                "containerStatuses": [running(1, 1)],
                "conditions": [{"type": "PodResizePending", "reason": "Infeasible"}],
            },
            {"cpu": 1000},
            id="an-infeasible-resize-is-ignored",
        ),
    ],
)
def test_pod_requests(spec, status, expected):
    assert pod_requests(POD.from_dict({"spec": spec, "status": status})) == expected | {"pods": 1}
