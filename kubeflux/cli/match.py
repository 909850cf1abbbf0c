"""`kubeflux match`, `cancel` and `jobs`."""

import sys
from collections.abc import Iterator, Sequence
from enum import StrEnum
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kubeflux.cli.common import (
    DEFAULT_ADDRESS,
    NO,
    Context,
    Format,
    Insecure,
    Kubeconfig,
    Output,
    TlsCa,
    TlsCert,
    TlsKey,
    print_json,
)
from kubeflux.text import printable

if TYPE_CHECKING:
    from sidecar.rpc.access import Access
    from sidecar.rpc.client import Call

group = typer.Typer(help="Match a Flux jobspec, on a sidecar or a graph file.", no_args_is_help=True)
commands = typer.Typer()
commands.add_typer(group, name="match")

JobspecFile = Annotated[str, typer.Argument(help="RFC 14, in YAML or JSON; - is standard input.")]
Sidecar = Annotated[
    str | None,
    typer.Option(
        metavar="ADDR", help=f"The sidecar. [default: {DEFAULT_ADDRESS}; through kubectl, the cluster's]"
    ),
]
GraphFile = Annotated[
    str | None, typer.Option(metavar="FILE", help="Match on this JGF file, with no sidecar.")
]
Policy = Annotated[str | None, typer.Option(help="With --graph. [default: lonode]")]


class MatchFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    JGF = "jgf"


@group.command()
def allocate(
    jobspec: JobspecFile,
    or_reserve: Annotated[
        bool, typer.Option("--or-reserve", help="Else take the first time that it fits.")
    ] = False,
    key: Annotated[str, typer.Option(help="A name that makes the call safe to repeat.")] = "",
    sidecar: Sidecar = None,
    graph: GraphFile = None,
    policy: Policy = None,
    output: Annotated[
        MatchFormat, typer.Option("--output", "-o", help="How to print the answer.")
    ] = MatchFormat.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    tls_ca: TlsCa = None,
    insecure: Insecure = False,
) -> None:
    """Take resources for a jobspec. Exits with 1 if it does not fit.

    Example: kubeflux match allocate --graph cluster.json job.yaml
    """
    from sidecar.proto.matcher_pb2 import MatchAllocateRequest
    from sidecar.rpc.access import Access

    text = _read(jobspec, graph)
    call = _caller(sidecar, graph, policy, kubeconfig, context, Access(tls_cert, tls_key, tls_ca, insecure))
    request = MatchAllocateRequest(
        jobspec=text, or_reserve=or_reserve, key=key, want_jgf=output is MatchFormat.JGF
    )
    reply = call("MatchAllocate", request)
    if reply.HasField("no_fit"):
        refusal = {"fits": False, "satisfiable": reply.no_fit.satisfiable, "reason": reply.no_fit.reason}
        verdict = "does not fit now" if reply.no_fit.satisfiable else "can never fit"
        if output is MatchFormat.JSON:
            print_json(refusal)
        else:
            stream = sys.stderr if output is MatchFormat.JGF else sys.stdout  # which must be JGF or empty
            print(printable(f"It {verdict}: {reply.no_fit.reason}"), file=stream)
        raise typer.Exit(NO)
    job = reply.job
    if output is MatchFormat.JSON:
        resources = {
            each.path: {"amount": each.amount, "exclusive": each.exclusive} for each in job.resources
        }
        print_json({"fits": True, **_fields(job), "resources": resources})
    elif output is MatchFormat.JGF:
        print(job.jgf, end="")
    else:
        print(f"Job {job.jobid} is " + (f"reserved from {_time(job.start)}" if job.reserved else "allocated"))
        print("\n".join(map(printable, _tree(job.resources))))


@group.command()
def satisfy(
    jobspec: JobspecFile,
    sidecar: Sidecar = None,
    graph: GraphFile = None,
    policy: Policy = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    tls_ca: TlsCa = None,
    insecure: Insecure = False,
) -> None:
    """Say whether a jobspec could ever fit. Exits with 1 if not.

    Example: kubeflux match satisfy --graph cluster.json job.yaml
    """
    from sidecar.proto.matcher_pb2 import SatisfyRequest
    from sidecar.rpc.access import Access

    request = SatisfyRequest(jobspec=_read(jobspec, graph))
    reply = _caller(sidecar, graph, policy, kubeconfig, context, Access(tls_cert, tls_key, tls_ca, insecure))(
        "Satisfy", request
    )
    if output is Format.JSON:
        print_json({"satisfiable": reply.satisfiable, "reason": reply.reason})
    else:
        print("It can fit." if reply.satisfiable else printable(f"It can never fit: {reply.reason}"))
    if not reply.satisfiable:
        raise typer.Exit(NO)


@commands.command()
def cancel(
    jobid: Annotated[
        int, typer.Argument(metavar="ID", min=1, max=2**63 - 1, help="As `match allocate` gave it.")
    ],
    sidecar: Sidecar = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    tls_ca: TlsCa = None,
    insecure: Insecure = False,
) -> None:
    """Give a job's resources back. Exits with 1 if there is no such job.

    Example: kubeflux cancel 1798196400000001
    """
    from sidecar.proto.matcher_pb2 import CancelRequest
    from sidecar.rpc.access import Access

    call = _caller(sidecar, None, None, kubeconfig, context, Access(tls_cert, tls_key, tls_ca, insecure))
    cancelled = call("Cancel", CancelRequest(jobid=jobid)).cancelled
    if output is Format.JSON:
        print_json({"jobid": jobid, "cancelled": cancelled})
    else:
        print(f"Job {jobid} is cancelled." if cancelled else f"There is no job {jobid}.")
    if not cancelled:
        raise typer.Exit(NO)


@commands.command()
def jobs(
    sidecar: Sidecar = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    tls_ca: TlsCa = None,
    insecure: Insecure = False,
) -> None:
    """List what a sidecar holds.

    Example: kubeflux jobs --sidecar 127.0.0.1:4242
    """
    from sidecar.proto.matcher_pb2 import ListJobsRequest
    from sidecar.rpc.access import Access

    held = _caller(sidecar, None, None, kubeconfig, context, Access(tls_cert, tls_key, tls_ca, insecure))(
        "ListJobs", ListJobsRequest()
    ).jobs
    if output is Format.JSON:
        print_json({"jobs": [_fields(job) for job in held]})
        return
    print(f"{'ID':17} {'STATE':9} {'START':20} {'END':20} KEY" if held else "Nothing is held.")
    for job in held:
        state, end = "reserved" if job.reserved else "allocated", _time(job.end) if job.end else "never"
        print(printable(f"{job.jobid:<17} {state:9} {_time(job.start):20} {end:20} {job.key}".rstrip()))


def _read(path: str, graph: str | None) -> str:
    """It is checked here, so that an error names the file."""
    from jobspec.reader import MAX_BYTES, parse_jobspec
    from jobspec.source import read_bytes, source_name, to_utf8

    if path == graph == "-":
        raise ValueError("only one of the jobspec and the graph can come from standard input")
    data = read_bytes(path, MAX_BYTES)
    parse_jobspec(data, source_name(path))
    return to_utf8(data, source_name(path), MAX_BYTES).decode()


def _caller(
    sidecar: str | None,
    graph: str | None,
    policy: str | None,
    kubeconfig: Path | None,
    context: str | None,
    access: "Access",
) -> "Call":
    from sidecar.rpc import client

    def in_cluster(method: str, request: Any) -> Any:
        from kubeflux.cli.tunnel import sidecar_address

        with sidecar_address(kubeconfig, context) as address:
            return client.over_grpc(address, access)(method, request)

    if sum(map(bool, (sidecar, graph, kubeconfig or context))) > 1 or (policy and not graph):
        raise ValueError("give one of --sidecar, --kubeconfig and --graph; --policy goes with the last")
    if graph is not None:
        return client.on_file(graph, policy or "lonode")
    as_plugin = Path(sys.argv[0]).name.startswith("kubectl-")
    if kubeconfig or context or (as_plugin and not sidecar):
        return in_cluster
    return client.over_grpc(sidecar or DEFAULT_ADDRESS, access)


def _fields(job: Any) -> dict[str, object]:
    return {
        "jobid": job.jobid,
        "key": job.key,
        "owner": job.owner,
        "reserved": job.reserved,
        "at": job.start,
        "end": job.end or None,
    }


def _time(seconds: int) -> str:
    from kuberuntime.objects.meta import format_time

    return format_time(min(seconds, 253402300799))


def _tree(resources: Sequence[Any]) -> Iterator[str]:
    """Leaves that are alike share a line, as in core[0-3]."""
    held = {tuple(each.path.strip("/").split("/")): each for each in resources}
    parents = {path[:depth] for path in held for depth in range(1, len(path))}

    def likeness(path: tuple[str, ...]) -> object:
        stem, number = _split(path[-1])
        if path in parents or number < 0:
            return path
        return path[:-1], stem, held[path].amount, held[path].exclusive

    for _, alike in groupby(
        sorted(held, key=lambda path: [(*_split(name), name) for name in path]), likeness
    ):
        path, *others = alike
        name, each = _joined([one[-1] for one in (path, *others)]) if others else path[-1], held[path]
        amount = f" {each.amount}{' each' * bool(others)}" if each.amount != 1 else ""
        yield "  " * (len(path) - 1) + name + amount + " (exclusive)" * (each.exclusive and path in parents)


def _split(name: str) -> tuple[str, int]:
    """The stem, and the number that follows it or -1."""
    cut = max(len(name.rstrip("0123456789")), len(name) - 18)
    return name[:cut], int(name[cut:] or -1)


def _joined(names: list[str]) -> str:
    """Names with one stem, in order, as a hostlist. Leading zeros stay."""
    stem = _split(names[0])[0]
    digits = [name.removeprefix(stem) for name in names]
    runs = [[each for _, each in run] for _, run in groupby(enumerate(digits), lambda at: int(at[1]) - at[0])]
    return f"{stem}[{','.join(f'{run[0]}-{run[-1]}' if run[1:] else run[0] for run in runs)}]"
