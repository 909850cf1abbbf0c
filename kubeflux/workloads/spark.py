"""SparkApplication: a driver, and the executors that it makes once it runs."""

import re
from collections.abc import Iterator, Mapping, Sequence

from msgspec import field
from msgspec.structs import replace

from kubeflux.workloads.kind import Late, WorkloadKind
from kubeflux.workloads.model import Role, number_in
from kubeflux.workloads.operator_kind import OperatorKind, Seat
from kubeflux.workloads.owner_kind import Owner, PodSet, field_at
from kubeflux.workloads.owners import Owners
from kuberuntime import kinds
from kuberuntime.kinds import Json
from kuberuntime.objects.core import Affinity, Container, Pod, PodTemplate, ResourceRequirements, Toleration
from kuberuntime.objects.meta import Model, Object, Quantity, ResourceList

_APP, _ROLE = "sparkoperator.k8s.io/app-name", "spark-role"
_MEMORY = re.compile(r"(\d{1,18})(?:([kmgtp])i?)?(b?)")
_LEAST_OVERHEAD = 384  # MiB


class _Gpu(Model, frozen=True):
    name: str = ""
    quantity: int = 0


class _Process(Model, frozen=True):
    instances: int | None = None
    cores: int | None = None
    core_request: Quantity | None = None
    memory: str = ""
    memory_overhead: str = ""
    gpu: _Gpu | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()
    affinity: Affinity | None = None
    scheduler_name: str = ""
    priority_class_name: str = ""
    sidecars: tuple[Container, ...] = ()
    template: PodTemplate = PodTemplate()


class _Dynamic(Model, frozen=True):
    enabled: bool = False
    initial_executors: int = 0
    min_executors: int = 0


class _Conf(Model, frozen=True):
    """Only these keys: the others may hold credentials, which must not reach a snapshot."""

    instances: str = field(default="", name="spark.executor.instances")
    driver_cores: str = field(default="", name="spark.driver.cores")
    driver_memory: str = field(default="", name="spark.driver.memory")
    executor_cores: str = field(default="", name="spark.executor.cores")
    executor_memory: str = field(default="", name="spark.executor.memory")
    dynamic: str = field(default="", name="spark.dynamicAllocation.enabled")
    initial_executors: str = field(default="", name="spark.dynamicAllocation.initialExecutors")
    min_executors: str = field(default="", name="spark.dynamicAllocation.minExecutors")


class _Spec(Model, frozen=True):
    spark_conf: _Conf = _Conf()
    type: str = "Scala"
    driver: _Process = _Process()
    executor: _Process = _Process()
    dynamic_allocation: _Dynamic = _Dynamic()
    memory_overhead_factor: str = ""
    node_selector: dict[str, str] = {}


class SparkApplication(Object, frozen=True):
    spec: _Spec = _Spec()


class _SparkApplications(OperatorKind[SparkApplication]):
    api = kinds.register(
        "sparkoperator.k8s.io/v1beta2", "SparkApplication", "sparkapplications", SparkApplication
    )
    name_label, role_label, essential = _APP, _ROLE, ("driver",)
    maker = "driver"  # without the operator's webhook it may have no owner
    count_field, shared_labels = "spec.executor.instances", ("spark-app-selector",)
    end_conditions, time_to_live, has_managed_by = ("COMPLETED", "FAILED"), "timeToLiveSeconds", False

    def pod_sets(self, obj: SparkApplication) -> list[PodSet]:
        spec = _configured(obj.spec)
        dynamic, asked = spec.dynamic_allocation, spec.executor.instances
        count = least = 1 if asked is None else asked
        if dynamic.enabled:
            count, least = (
                max(asked or 0, dynamic.initial_executors, dynamic.min_executors),
                dynamic.min_executors,
            )
        executor = _template(spec, spec.executor, "executor")
        return [
            PodSet(_template(spec, spec.driver, "driver"), 1, role="driver", path=()),
            PodSet(executor, count, role="executor", optional=count - least, path=(), late=True, first=1),
        ]

    def seat_labels(self, owner: Owner, seat: Seat, gang: int = 0) -> dict[str, str]:
        return {_APP: owner.name, _ROLE: seat.role}

    def can_label(self, pods: PodSet) -> bool:
        return True

    def prepare_pods(self, job: Json, labels: Mapping[str, str], scheduler: str) -> None:
        """Only the operator's webhook reads `schedulerName`, so Spark itself is told too."""
        spec = job["spec"]
        conf = spec.setdefault("sparkConf", {})
        for role in ("driver", "executor"):
            process, key = spec.setdefault(role, {}), f"spark.kubernetes.{role}.scheduler.name"
            process.setdefault("labels", {}).update(labels)
            by_precedence = (
                spec.get("batchScheduler"),
                process.get("schedulerName"),
                conf.get(key),
                conf.get("spark.kubernetes.scheduler.name"),
                field_at(process, ("template", "spec")).get("schedulerName"),
            )
            named = (each for each in by_precedence if each and each != "default-scheduler")
            process["schedulerName"] = conf[key] = next(named, scheduler)

    def mirrored(self, shown: Json, remote: Json, earlier_failures: int) -> Json:
        return remote

    def while_suspended(self, shown: Json, now: str) -> Json:
        return {"applicationState": {"state": "SUSPENDED"}, "driverInfo": {}}  # its CRD requires the second

    def has_ended(self, status: Json) -> bool:
        return status.get("applicationState", {}).get("state") in self.end_conditions


def _configured(spec: _Spec) -> _Spec:
    """What its fields leave unsaid, `sparkConf` may say."""

    def sized(process: _Process, cores: str, memory: str) -> _Process:
        return replace(
            process, cores=process.cores or number_in(cores) or 1, memory=process.memory or memory or "1g"
        )

    conf, dynamic = spec.spark_conf, spec.dynamic_allocation
    executor = sized(spec.executor, conf.executor_cores, conf.executor_memory)
    if executor.instances is None and conf.instances:
        executor = replace(executor, instances=number_in(conf.instances))
    return replace(
        spec,
        driver=sized(spec.driver, conf.driver_cores, conf.driver_memory),
        executor=executor,
        dynamic_allocation=_Dynamic(
            dynamic.enabled or conf.dynamic.lower() == "true",
            dynamic.initial_executors or number_in(conf.initial_executors),
            dynamic.min_executors or number_in(conf.min_executors),
        ),
    )


def _template(app: _Spec, process: _Process, role: str) -> PodTemplate:
    """Spark sizes the first container itself."""
    heap = _mebibytes(process.memory, f"spec.{role}.memory")
    if process.memory_overhead:
        overhead = _mebibytes(process.memory_overhead, f"spec.{role}.memoryOverhead")
    else:
        factor = app.memory_overhead_factor or ("0.1" if app.type in ("Java", "Scala") else "0.4")
        if not re.fullmatch(r"\d{0,3}\.?\d{1,18}", factor):
            raise ValueError(f"spec.memoryOverheadFactor: {factor[:40]!r} is not a number")
        overhead = max(int(heap * float(factor)), _LEAST_OVERHEAD)
    meta, spec = process.template.metadata, process.template.spec
    main, *others = spec.containers or (Container(role),)
    cpu = process.core_request or process.cores or 1
    requests: ResourceList = {"cpu": cpu, "memory": f"{heap + overhead}Mi"}
    if process.gpu:
        requests[process.gpu.name] = process.gpu.quantity
    own = main.resources
    main = replace(main, resources=ResourceRequirements(own.requests | requests, own.limits, own.claims))
    return PodTemplate(
        replace(
            meta, labels=meta.labels | process.labels, annotations=meta.annotations | process.annotations
        ),
        replace(
            spec,
            containers=(main, *others, *process.sidecars),
            node_selector=spec.node_selector | app.node_selector | process.node_selector,
            tolerations=(*spec.tolerations, *process.tolerations),
            affinity=process.affinity or spec.affinity,
            scheduler_name=process.scheduler_name or spec.scheduler_name,
            priority_class_name=process.priority_class_name or spec.priority_class_name,
        ),
    )


def _mebibytes(text: str, where: str) -> int:
    """Java's units are binary, and a bare number is in MiB."""
    if not (found := _MEMORY.fullmatch(text.strip().lower())):
        raise ValueError(f"{where}: {text[:40]!r} is not a size such as 512m or 4g")
    digits, unit, in_bytes = found.groups()
    return int(digits) << 10 * "bkmgtp".index(unit or in_bytes or "m") >> 20


def _late(root: Role, members: Sequence[Pod], owners: Owners) -> Iterator[Late]:
    """The running driver makes the executors."""
    if any(pod.metadata.labels.get("spark-role") == "driver" and not pod.spec.node_name for pod in members):
        yield Late(root.total_minimum)


KIND = WorkloadKind(_SparkApplications(), late=_late)
