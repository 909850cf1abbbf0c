"""A kind that no operator has. Its crews' pods belong to Jobs, and its scribe comes once they run."""

from kubeflux.workloads.kind import Late, WorkloadKind
from kubeflux.workloads.owner_kind import OwnerKind, PodSet
from kuberuntime import kinds
from kuberuntime.objects.core import PodTemplate
from kuberuntime.objects.meta import Model, Object


class Crew(Model, frozen=True):
    name: str
    replicas: int = 1
    optional: int = 0
    template: PodTemplate = PodTemplate()


class Spec(Model, frozen=True):
    crews: tuple[Crew, ...] = ()


class Voyage(Object, frozen=True):
    spec: Spec = Spec()


class Voyages(OwnerKind):
    api = kinds.register("example.com/v1", "Voyage", "voyages", Voyage)
    through, role_label = (kinds.JOB,), "example.com/crew"
    end_conditions, controls = ("Landed",), ("runPolicy",)

    def pod_sets(self, obj):
        return [
            PodSet(
                crew.template,
                crew.replicas,
                role=crew.name,
                optional=crew.optional,
                path=("spec", "crews", number, "template"),
            )
            for number, crew in enumerate(obj.spec.crews)
        ]


def late(root, members, owners):
    return [Late(role.minimum, role=role) for role in root.roles if role.name == "scribe"]


KIND = WorkloadKind(Voyages(), rank_key="example.com/seat", annotations=("example.com/flag",), late=late)
