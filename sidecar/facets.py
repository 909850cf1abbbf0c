"""The facets that a sidecar runs."""

from sidecar.facet import Facet

FACETS: tuple[type[Facet], ...] = ()
