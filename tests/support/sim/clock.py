"""An event loop whose time jumps to the next timer."""

import asyncio
import selectors

EPOCH = 1_800_000_000.0


class _Jumping(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        if timeout is None:
            raise RuntimeError("every task waits, and no timer is set")
        self.now += timeout and timeout + 1e-9
        return []


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._jumping = _Jumping()
        super().__init__(self._jumping)

    def time(self):
        return self._jumping.now


def now():
    return EPOCH + asyncio.get_running_loop().time()


def simulate(main):
    with asyncio.Runner(loop_factory=_Loop) as runner:
        return runner.run(main)
