"""What names a gang and a hold. They become text only where a user reads them."""

from enum import StrEnum

from msgspec import Struct


class GangId(Struct, frozen=True, order=True, array_like=True, cache_hash=True, gc=False):
    """A client's match has no namespace, and may have no kind."""

    kind: str
    namespace: str
    name: str

    @property
    def key(self) -> str:
        """That of the object which declares the gang."""
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    def __str__(self) -> str:
        return f"{self.kind} {self.key}" if self.kind else self.key


class HoldKind(StrEnum):
    ATTEMPT = "attempt"
    """For pods that are being bound."""
    NOMINATION = "nomination"
    """For a preemptor, on top of its victims."""
    LABEL = "hold"
    """For pods yet to be made, which will carry the label kubeflux.io/hold."""
    GROUP = "group"
    """A client's, which the pods of a PodGroup use up, whoever binds them."""
    CLIENT = "client"


class HoldKey(Struct, frozen=True, array_like=True, cache_hash=True, gc=False):
    kind: HoldKind
    name: str

    @classmethod
    def of_label(cls, namespace: str, label: str) -> "HoldKey":
        return cls(HoldKind.LABEL, f"{namespace}/{label}")

    @classmethod
    def of_group(cls, key: str) -> "HoldKey":
        return cls(HoldKind.GROUP, key)

    @classmethod
    def parse(cls, text: str) -> "HoldKey":
        """The public services take and show a key as text."""
        word, space, name = text.partition(" ")
        return cls(HoldKind(word), name) if space and word in _SHOWN_WITH_KIND else cls(HoldKind.CLIENT, text)

    def __str__(self) -> str:
        if self.kind is HoldKind.NOMINATION:
            return f"{self.name} nominated"
        return f"{self.kind} {self.name}" if self.kind in _SHOWN_WITH_KIND else self.name


_SHOWN_WITH_KIND = (HoldKind.LABEL, HoldKind.GROUP)
