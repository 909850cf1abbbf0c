import pytest

from jobspec import parse_jobspec
from kuberuntime.cache import StaticCache
from sidecar.api.settings import Limits, Settings
from sidecar.engine import Engine
from sidecar.public.cluster_backend import ClusterBackend
from sidecar.public.services import Gate, Refusal


async def test_one_clients_calls_do_not_count_against_another():
    async def ready():
        pass

    gate = Gate(ready, Limits(concurrent_calls=1))
    async with gate.entered_by("a"), gate.entered_by("b"):
        with pytest.raises(Refusal, match=r"a has as many calls as limits.concurrentCalls allows, 1"):
            async with gate.entered_by("a"):
                pass
    async with gate.entered_by("a"):
        pass


def test_the_pods_of_all_a_jobspecs_requests_count_together():
    slots = ", ".join(
        f"{{type: slot, count: 60000, label: s{i}, with: [{{type: core, count: 1}}]}}" for i in range(2)
    )
    tasks = "[{command: [x], slot: s0, count: {per_slot: 1}}]"
    spec = parse_jobspec(f"{{version: 9999, resources: [{slots}], tasks: {tasks}, attributes: {{}}}}")
    with pytest.raises(ValueError, match="120000 pods are over the limit of 100000"):
        ClusterBackend(Engine(StaticCache(), Settings())).allocate(spec, False, "", "me")
