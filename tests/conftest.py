import asyncio
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")

settings.register_profile(
    "quick",
    max_examples=50,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=2000, derandomize=False)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """The slowest files start first, so that no worker is left to finish one alone."""
    items.sort(key=lambda item: item.path.parent.name not in ("ops", "e2e"))


# The lab is imported inside the fixtures, so that a run of plain unit tests does not pay for it.


@pytest.fixture(scope="session")
def shared():
    """Reference files from other projects, which are kept beside the checkout and never in it."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "crds").is_dir():
        pytest.skip("needs the reference files in ../shared")
    return folder


@pytest.fixture(scope="session")
def control_plane():
    """One for each test process. Ask for `cluster`, which also cleans it."""
    from kubeflux.lab.control_plane import WORKLOAD_CONTROLLERS, ControlPlane

    with ControlPlane(controllers=WORKLOAD_CONTROLLERS) as plane:
        yield plane


@pytest.fixture(scope="session")
def janitor(control_plane):
    from tests.support.janitor import Janitor

    return Janitor(control_plane)


@asynccontextmanager
async def _staged(plane, janitor=None):
    from kuberuntime import kinds
    from tests.support.cluster import Stage

    async with Stage(plane) as stage:
        await stage.confine()
        yield stage
        print(stage.report())  # pytest shows it if the test has failed
        claims = []
        try:
            await stage.stop()
        finally:
            if janitor:
                janitor.restore_processes()
                claims = await stage.list(kinds.RESOURCE_CLAIM)
                await janitor.wipe(stage)
        assert stage.audit.faults(claims) == []


@pytest.fixture
async def cluster(control_plane, janitor):
    """An empty cluster with our CRDs and the workload controllers, and no scheduler or kubelet yet."""
    async with _staged(control_plane, janitor) as stage:
        yield stage


@pytest.fixture
async def control_plane_factory():
    """`await control_plane_factory(**options)` is like `cluster`, on a new `ControlPlane(**options)`."""
    from kubeflux.lab.control_plane import ControlPlane

    async with AsyncExitStack() as stack:

        async def start(*arguments, **options):
            plane = await asyncio.to_thread(stack.enter_context, ControlPlane(*arguments, **options))
            return await stack.enter_async_context(_staged(plane))

        yield start
