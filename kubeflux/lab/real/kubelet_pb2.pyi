from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Topology(_message.Message):
    __slots__ = ("zones",)
    class Zone(_message.Message):
        __slots__ = ("id",)
        ID_FIELD_NUMBER: _ClassVar[int]
        id: int
        def __init__(self, id: _Optional[int] = ...) -> None: ...
    ZONES_FIELD_NUMBER: _ClassVar[int]
    zones: _containers.RepeatedCompositeFieldContainer[Topology.Zone]
    def __init__(self, zones: _Optional[_Iterable[_Union[Topology.Zone, _Mapping]]] = ...) -> None: ...

class Registration(_message.Message):
    __slots__ = ("version", "socket", "resource")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    SOCKET_FIELD_NUMBER: _ClassVar[int]
    RESOURCE_FIELD_NUMBER: _ClassVar[int]
    version: str
    socket: str
    resource: str
    def __init__(self, version: _Optional[str] = ..., socket: _Optional[str] = ..., resource: _Optional[str] = ...) -> None: ...

class Inventory(_message.Message):
    __slots__ = ("devices",)
    class Device(_message.Message):
        __slots__ = ("id", "health", "topology")
        ID_FIELD_NUMBER: _ClassVar[int]
        HEALTH_FIELD_NUMBER: _ClassVar[int]
        TOPOLOGY_FIELD_NUMBER: _ClassVar[int]
        id: str
        health: str
        topology: Topology
        def __init__(self, id: _Optional[str] = ..., health: _Optional[str] = ..., topology: _Optional[_Union[Topology, _Mapping]] = ...) -> None: ...
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    devices: _containers.RepeatedCompositeFieldContainer[Inventory.Device]
    def __init__(self, devices: _Optional[_Iterable[_Union[Inventory.Device, _Mapping]]] = ...) -> None: ...

class Assignments(_message.Message):
    __slots__ = ("containers",)
    class Container(_message.Message):
        __slots__ = ("device_ids",)
        DEVICE_IDS_FIELD_NUMBER: _ClassVar[int]
        device_ids: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, device_ids: _Optional[_Iterable[str]] = ...) -> None: ...
    CONTAINERS_FIELD_NUMBER: _ClassVar[int]
    containers: _containers.RepeatedCompositeFieldContainer[Assignments.Container]
    def __init__(self, containers: _Optional[_Iterable[_Union[Assignments.Container, _Mapping]]] = ...) -> None: ...

class Environments(_message.Message):
    __slots__ = ("containers",)
    class Container(_message.Message):
        __slots__ = ("variables",)
        class VariablesEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: str
            def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
        VARIABLES_FIELD_NUMBER: _ClassVar[int]
        variables: _containers.ScalarMap[str, str]
        def __init__(self, variables: _Optional[_Mapping[str, str]] = ...) -> None: ...
    CONTAINERS_FIELD_NUMBER: _ClassVar[int]
    containers: _containers.RepeatedCompositeFieldContainer[Environments.Container]
    def __init__(self, containers: _Optional[_Iterable[_Union[Environments.Container, _Mapping]]] = ...) -> None: ...

class Devices(_message.Message):
    __slots__ = ("resource", "ids", "topology")
    RESOURCE_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    TOPOLOGY_FIELD_NUMBER: _ClassVar[int]
    resource: str
    ids: _containers.RepeatedScalarFieldContainer[str]
    topology: Topology
    def __init__(self, resource: _Optional[str] = ..., ids: _Optional[_Iterable[str]] = ..., topology: _Optional[_Union[Topology, _Mapping]] = ...) -> None: ...

class Memory(_message.Message):
    __slots__ = ("resource", "size", "topology")
    RESOURCE_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    TOPOLOGY_FIELD_NUMBER: _ClassVar[int]
    resource: str
    size: int
    topology: Topology
    def __init__(self, resource: _Optional[str] = ..., size: _Optional[int] = ..., topology: _Optional[_Union[Topology, _Mapping]] = ...) -> None: ...

class Allocatable(_message.Message):
    __slots__ = ("devices", "cpus", "memory")
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    CPUS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    devices: _containers.RepeatedCompositeFieldContainer[Devices]
    cpus: _containers.RepeatedScalarFieldContainer[int]
    memory: _containers.RepeatedCompositeFieldContainer[Memory]
    def __init__(self, devices: _Optional[_Iterable[_Union[Devices, _Mapping]]] = ..., cpus: _Optional[_Iterable[int]] = ..., memory: _Optional[_Iterable[_Union[Memory, _Mapping]]] = ...) -> None: ...

class Tenants(_message.Message):
    __slots__ = ("pods",)
    class Container(_message.Message):
        __slots__ = ("devices", "cpus", "memory")
        DEVICES_FIELD_NUMBER: _ClassVar[int]
        CPUS_FIELD_NUMBER: _ClassVar[int]
        MEMORY_FIELD_NUMBER: _ClassVar[int]
        devices: _containers.RepeatedCompositeFieldContainer[Devices]
        cpus: _containers.RepeatedScalarFieldContainer[int]
        memory: _containers.RepeatedCompositeFieldContainer[Memory]
        def __init__(self, devices: _Optional[_Iterable[_Union[Devices, _Mapping]]] = ..., cpus: _Optional[_Iterable[int]] = ..., memory: _Optional[_Iterable[_Union[Memory, _Mapping]]] = ...) -> None: ...
    class Pod(_message.Message):
        __slots__ = ("name", "namespace", "containers")
        NAME_FIELD_NUMBER: _ClassVar[int]
        NAMESPACE_FIELD_NUMBER: _ClassVar[int]
        CONTAINERS_FIELD_NUMBER: _ClassVar[int]
        name: str
        namespace: str
        containers: _containers.RepeatedCompositeFieldContainer[Tenants.Container]
        def __init__(self, name: _Optional[str] = ..., namespace: _Optional[str] = ..., containers: _Optional[_Iterable[_Union[Tenants.Container, _Mapping]]] = ...) -> None: ...
    PODS_FIELD_NUMBER: _ClassVar[int]
    pods: _containers.RepeatedCompositeFieldContainer[Tenants.Pod]
    def __init__(self, pods: _Optional[_Iterable[_Union[Tenants.Pod, _Mapping]]] = ...) -> None: ...
