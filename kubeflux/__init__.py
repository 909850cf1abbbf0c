"""Places whole jobs on a cluster. The names in `__all__` are the public API, and load on first use."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fluxion.matcher import Matcher
    from fluxion.results import Allocation, NoFit, Reservation
    from graphs import load_graph
    from jobspec import load_jobspec

__all__ = ["Allocation", "Matcher", "NoFit", "Reservation", "load_graph", "load_jobspec"]

_HOMES = {
    "Allocation": "fluxion.results",
    "Matcher": "fluxion.matcher",
    "NoFit": "fluxion.results",
    "Reservation": "fluxion.results",
    "load_graph": "graphs",
    "load_jobspec": "jobspec",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
