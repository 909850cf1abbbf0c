"""A NodeReservation's validation and status, on a real API server."""

import time

import pytest

from kubeflux.lab import builders as b
from kuberuntime import kinds
from kuberuntime.errors import ApiError

KIND = kinds.NODE_RESERVATION


async def test_a_window_is_checked_and_names_who_will_overrun(cluster):
    start = time.time() + 3600
    with pytest.raises(ApiError, match="end must be after start"):
        await cluster.create(b.node_reservation("backwards", start, start - 1))
    await cluster.create(b.node("n0"), b.node_reservation("repairs", start, start + 60))
    for name, runtime in {"late": "2h", "prompt": "10m"}.items():
        await cluster.occupy(name, "n0", annotations={b.EXPECTED_RUNTIME: runtime})
    cluster.start_scheduler()
    status = (await cluster.poll(KIND, "repairs", lambda found: found and "status" in found))["status"]
    assert (status["phase"], status["nodes"], status["overrunning"]) == ("Upcoming", 1, 1)
    assert [each["gang"] for each in status["overruns"]] == ["Pod default/late"]
    await cluster.patch(KIND, "repairs", {"spec": {"namespaces": ["default"]}})
    found = await cluster.poll(KIND, "repairs", lambda found: found["status"]["overrunning"] == 0)
    assert "overruns" not in found["status"]
