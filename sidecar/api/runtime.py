"""How long pods may run, by what is stated. The shim asks it of a waiting gang, and the sidecar of a bound pod."""

from sidecar.api.annotations import LONGEST


def run_limit(*limits: float | None) -> float | None:
    """The soonest of an expected run time and any deadlines. One beyond the calendar is none."""
    return min((limit for limit in limits if limit and limit <= LONGEST), default=None)
