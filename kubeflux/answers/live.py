"""Asks the scheduler that runs, through its sidecar's port. It imports little, so that a command starts fast."""

from typing import TypeVar

import msgspec

from kubeflux.shim.views import Explanation, Standings, Status
from sidecar.api.wire import Question
from sidecar.rpc.access import Access
from sidecar.rpc.channels import connect_async
from sidecar.rpc.private import RemoteAllocator

T = TypeVar("T")


class LiveScheduler:
    """Its questions raise ConnectionError if the scheduler gives no answer, and ValueError for an unknown name."""

    def __init__(self, address: str, access: Access) -> None:
        self._address, self._channel = address, connect_async(address, access)
        self._sidecar = RemoteAllocator(self._channel, address)

    async def aclose(self) -> None:
        await self._channel.close()

    async def status(self) -> Status:
        return await self._ask(Question(), Status)

    async def teams(self) -> Standings:
        return await self._ask(Question(teams=True), Standings)

    async def explain(self, namespace: str, name: str) -> Explanation:
        if not name:  # that would be the question about all gangs
            raise ValueError("give the name of a pod, a Job or a group")
        return await self._ask(Question(namespace, name), Explanation)

    async def _ask(self, question: Question, view: type[T]) -> T:
        answer = await self._sidecar.ask(question)
        if answer.error:
            raise ValueError(answer.error)
        try:
            return msgspec.json.decode(answer.body, type=view)
        except msgspec.DecodeError as error:
            raise ConnectionError(
                f"the scheduler at {self._address} is of another release: {error}"
            ) from None
