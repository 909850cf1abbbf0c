"""Keeps other namespaces' names out of what is written in one, for sites that set `privacy.hideOtherNamespaces`."""

import re

from sidecar.api.ids import GangId

STRANGER = GangId("", "", "work in another namespace")
# A message names a gang only as `GangId` prints it. Its kind may end in an API group.
_GANG = re.compile(r"\b[A-Z][\w.-]* ([a-z0-9-]+)/[\w.:-]*\w")
_STRANGERS = re.compile(f"{STRANGER}(?:, {STRANGER})+")
_LENDER = re.compile(r"team \S+(?= had lent)")  # teams are often named after their namespaces


def without_strangers(text: str, namespace: str) -> str:
    text = _GANG.sub(lambda gang: gang[0] if gang[1] == namespace else str(STRANGER), text)
    return _LENDER.sub("a team", _STRANGERS.sub(str(STRANGER), text))
