"""The Teams of a replay. A trace has no namespaces, so its team column alone says who belongs to which."""

from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from jobspec.documents import load_documents
from kubeflux.answers.manifests import check_team_fields, flatten
from kubeflux.sim.jobs import Job, Outcome
from kubeflux.sim.manifests import as_name, namespace_of
from kuberuntime import kinds
from kuberuntime.kinds import Json
from kuberuntime.objects.kubeflux import Team
from sidecar.api.phrases import listed
from sidecar.api.teams import NO_TEAM, build_tree


def load_teams(path: str) -> list[Team]:
    """Objects of other kinds are passed over. A ValueError names the file, the object and the field."""
    teams: dict[str, Team] = {}
    for number, document in enumerate(load_documents(path), 1):
        for place, item in flatten(document, f"{path}: document {number}"):
            if not (isinstance(item, dict) and "kind" in item):
                raise ValueError(f"{place} is not a manifest: it needs an apiVersion and a kind")
            if item["kind"] == kinds.TEAM.kind:
                team = _read(item, place)
                if teams.setdefault(team.metadata.name, team) is not team:
                    raise ValueError(f"{place}: there is already a Team {team.metadata.name}")
    if not teams:
        raise ValueError(f"{path}: it has no Team")
    return list(teams.values())


def team_of(job: Job, names: Collection[str]) -> str:
    """A log may write in capitals a name that Kubernetes takes only in small letters."""
    spellings = (job.team, job.team.lower().replace("_", "-").replace(" ", "-"), as_name(job.team))
    return next((each for each in spellings if each in names), NO_TEAM)


def doubts(teams: Sequence[Team], jobs: Sequence[Job]) -> Iterator[str]:
    tree = build_tree({team.metadata.name: team.spec for team in teams})
    for team in tree.values():
        yield from (f"Team {team.name}: {mistake.message}" for mistake in team.mistakes)
    if tree and not any(job.team for job in jobs):
        yield "no job of the trace names a team"
    elif tree and (unknown := sorted({job.team for job in jobs if job.team and not team_of(job, tree)})):
        yield f"there is no Team for {listed(unknown)}, so those jobs run with no team"


def admitting(teams: Sequence[Team], outcomes: Sequence[Outcome]) -> Iterator[Team]:
    """Each admits the namespaces of its jobs, and no other."""
    namespaces: dict[str, set[str]] = {team.metadata.name: set() for team in teams}
    for each in outcomes:
        if each.team in namespaces:
            namespaces[each.team].add(namespace_of(each.job, each.team))
    for team in teams:
        its = tuple(sorted(namespaces[team.metadata.name]))
        yield replace(team, spec=replace(team.spec, namespaces=its, namespace_selector=None))


def _read(document: Json, place: str) -> Team:
    try:
        team = kinds.TEAM.from_dict({key: value for key, value in document.items() if value is not None})
        check_team_fields(document)
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None
    if not team.metadata.name:
        raise ValueError(f"{place}: a Team needs a metadata.name")
    return team
