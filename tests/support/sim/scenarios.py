"""Tests that run the whole scheduler on the simulated clock."""

import inspect

from kubeflux.sim.clock import simulate
from tests.support.sim.network import UnreliableCluster


def scenario(config=None):
    """Turns `async def test(sim, ...)` into a plain test, whose scheduler has started."""

    def decorate(test):
        async def main(arguments):
            sim = UnreliableCluster(config)
            sim.start()
            await test(sim, **arguments)
            await sim.settle(0.1)
            assert sim.server.overbooked == []

        def run(**arguments):
            simulate(main(arguments))

        signature = inspect.signature(test)
        run.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
        run.__name__ = test.__name__
        return run

    return decorate
