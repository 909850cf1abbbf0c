"""Every facet. A new constraint or limit is one file in this package, and a line here."""

from sidecar.facets.base import Assigns, CompilesPods, Facet, KeepsTime, LimitsGangs, Writes
from sidecar.facets.calendar import Calendar
from sidecar.facets.devices.facet import Devices
from sidecar.facets.inter_pod import InterPodRules
from sidecar.facets.levels import Levels
from sidecar.facets.min_resources import MinResources
from sidecar.facets.node_rules import NodeRules
from sidecar.facets.nominees import Nominees
from sidecar.facets.numa.facet import NumaFacet
from sidecar.facets.pins import Pins
from sidecar.facets.team_limits import TeamLimits
from sidecar.facets.volumes.facet import Volumes
from sidecar.state.context import Context
from sidecar.state.followers import FollowsNodes, FollowsPods


class Facets:
    def __init__(self, context: Context) -> None:
        self.levels = Levels(context)
        self.numa, self.devices, self.pins = NumaFacet(context), Devices(context), Pins(context)
        self.calendar = Calendar(context, self.pins.is_daemon)
        self.team_limits = TeamLimits(context, self.devices)
        self.all: list[Facet] = [
            self.levels,
            NodeRules(context),
            InterPodRules(context),
            self.numa,
            self.devices,
            Volumes(context),
            Nominees(context),
            MinResources(context),
            self.pins,
            self.calendar,
        ]
        for index, facet in enumerate(self.all):
            facet.index = index
        self.compiling: list[CompilesPods] = [each for each in self.all if isinstance(each, CompilesPods)]
        self.limits: list[LimitsGangs] = [each for each in self.all if isinstance(each, LimitsGangs)]
        self.assigning: list[Assigns] = [each for each in self.all if isinstance(each, Assigns)]
        self.of_nodes: list[FollowsNodes] = [each for each in self.all if isinstance(each, FollowsNodes)]
        self.of_pods: list[FollowsPods] = [each for each in self.all if isinstance(each, FollowsPods)]
        self.timed: list[KeepsTime] = [each for each in self.all if isinstance(each, KeepsTime)]
        self.writing: list[Writes] = [each for each in self.all if isinstance(each, Writes)]
