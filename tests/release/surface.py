"""The public surface, one line for each thing that a user may depend on.

To record a release, run this file with that release's Python, and keep what it prints beside the samples.
"""

import inspect
import json
import subprocess
import sys
import tempfile
from contextlib import chdir, contextmanager
from enum import EnumType
from pathlib import Path
from typing import get_args, get_type_hints

import grpc
import msgspec
import typer
import yaml
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from prometheus_client import REGISTRY
from typer.testing import CliRunner

import kubeflux.framework
import kubeflux.metrics
from kubeflux.cli import app
from kubeflux.config import Config
from kubeflux.lab.background import Lab

SAMPLES = Path(__file__).parent / "0.1.0"
_KEYED_BY_NAME = ("placement", "running", "properties", "resources")


def commands(command=None, path="kubeflux"):
    command = command or typer.main.get_command(app)
    yield f"command {path}"
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    yield from (f"command {path} argument {place}" for place in range(1, len(arguments) + 1))
    for option in (each for each in command.params if each not in arguments):
        for flag in (*option.opts, *option.secondary_opts):
            yield f"command {path} {flag}"
        hint = get_type_hints(command.callback).get(option.name) if command.callback else None
        for choices in (each for each in (hint, *get_args(hint)) if isinstance(each, EnumType)):
            yield from (f"command {path} {option.opts[0]}={each.value}" for each in choices)
    for name, below in getattr(command, "commands", {}).items():
        yield from commands(below, f"{path} {name}")


def python_names():
    for module in (kubeflux, kubeflux.framework):
        for name in module.__all__:
            yield from _python_name(f"{module.__name__}.{name}", getattr(module, name))
    for model in (kubeflux.framework.Pod, kubeflux.framework.Node):
        fields = _fields(msgspec.inspect.type_info(model), "name")
        yield from (f"python kubeflux.framework.{model.__name__}{field}" for field in fields)


def _python_name(path, value):
    yield f"python {path}"
    if isinstance(value, EnumType):
        yield from (f"python {path}.{name}" for name in value.__members__)
    elif inspect.isclass(value):
        yield from (f"python {path}.{field}" for field in inspect.get_annotations(value))
        for name, member in inspect.getmembers(value):
            if not name.startswith("_"):
                yield from _python_name(f"{path}.{name}", member)
    if inspect.isroutine(value) or value in (kubeflux.Matcher, kubeflux.framework.Status):
        for place, parameter in enumerate(inspect.signature(value).parameters.values(), 1):
            yield f"python {path}({place}: {parameter.name})"
            if parameter.default is not parameter.empty:
                yield f"python {path}({parameter.name} is optional)"


def config_keys():
    yield from (f"config {key[1:]}" for key in _fields(msgspec.inspect.type_info(Config), "encode_name"))


def _fields(info, spelling, path=""):
    for inner in getattr(info, "types", ()):
        yield from _fields(inner, spelling, path)
    if hasattr(info, "item_type"):
        yield from _fields(info.item_type, spelling, f"{path}[]")
    yield from (f"{path}={choice}" for choice in getattr(info, "values", ()))
    for field in getattr(info, "fields", ()):
        yield (below := f"{path}.{getattr(field, spelling)}")
        yield from _fields(field.type, spelling, below)


def chart_values():
    values = Path(kubeflux.__file__).parents[1] / "charts/kubeflux/values.yaml"
    yield from (f"chart {key[1:]}" for key in _keys(yaml.safe_load(values.read_text())))


def metrics():
    for collector, names in REGISTRY._collector_to_names.items():  # a metric with labels has no sample yet
        if hasattr(collector, "_labelnames"):
            yield f"metric {collector._type} {names[0]}{{{','.join(collector._labelnames)}}}"


def rpcs(address):
    with grpc.insecure_channel(address) as channel:
        served = ProtoReflectionDescriptorDatabase(channel)
        pool = DescriptorPool(served)
        for service in served.get_services():
            yield f"rpc {service}"
            if service.startswith("grpc."):  # health and reflection, whose methods are the library's
                continue
            for method in pool.FindServiceByName(service).methods:
                asked, answered = method.input_type, method.output_type
                stream = "stream " * method.server_streaming
                yield f"rpc {method.full_name}({asked.name}) {stream}{answered.name}"
                yield from (line for message in (asked, answered) for line in _message(message))


def _message(message):
    for field in message.fields:
        kind = field.message_type.name if field.message_type else f"type {field.type}"
        yield f"rpc {field.full_name} = {field.number}, {'repeated ' * field.is_repeated}{kind}"
        yield from _message(field.message_type) if field.message_type else ()


def json_fields(address):
    cluster, sidecar = "--snapshot snapshot.json", f"--sidecar {address}"
    for name, arguments in [
        ("queue", cluster),
        ("explain", f"next {cluster}"),
        ("whatif", f"-f urgent.yaml {cluster}"),
        ("whatif", f"--add-nodes gpu-0=1 {cluster}"),
        ("graph validate", "graph.json"),
        ("graph stats", "graph.json"),
        ("graph diff", "generated.json resized.json"),
        ("match satisfy", f"jobspec.yaml {sidecar}"),
        ("match allocate", f"jobspec.yaml {sidecar}"),
        ("match allocate", f"jobspec.yaml {sidecar}"),  # this one does not fit
        ("jobs", sidecar),
        ("cancel", f"1 {sidecar}"),
    ]:
        keys = _keys(_answer(f"{name} {arguments}"), skipping=_KEYED_BY_NAME)
        yield from (f"json {name}: {key[1:]}" for key in keys)
    yield from (f"json lab up: {field}" for field in Lab.__struct_encode_fields__)  # too slow to run here


def _answer(command):
    with chdir(SAMPLES):
        done = CliRunner().invoke(app, f"{command} -o json", catch_exceptions=False)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def _keys(value, path="", skipping=()):
    if isinstance(value, list):
        for each in value:
            yield from _keys(each, f"{path}[]", skipping)
    elif isinstance(value, dict) and path.rpartition(".")[2] in skipping:
        yield from _keys(list(value.values()), path, skipping)
    elif isinstance(value, dict):
        for key, each in value.items():
            yield f"{path}.{key}"
            yield from _keys(each, f"{path}.{key}", skipping)


@contextmanager
def _sidecar():
    with tempfile.TemporaryDirectory() as folder:
        address = f"unix:{folder}/sidecar.sock"
        argv = [sys.executable, "-m", "kubeflux", "sidecar", "--graph", "generated.json", "--listen", address]
        with subprocess.Popen(argv, cwd=SAMPLES, stderr=subprocess.PIPE, text=True) as process:
            try:
                assert any("listening" in line for line in process.stderr), "the sidecar did not start"
                yield address
            finally:
                process.kill()


def surface():
    with _sidecar() as address:
        served = {*rpcs(address), *json_fields(address)}
    return {*commands(), *python_names(), *config_keys(), *chart_values(), *metrics(), *served}


if __name__ == "__main__":
    print(*sorted(surface()), sep="\n")
