from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class MatchAllocateRequest(_message.Message):
    __slots__ = ("jobspec", "or_reserve", "key", "want_jgf")
    JOBSPEC_FIELD_NUMBER: _ClassVar[int]
    OR_RESERVE_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    WANT_JGF_FIELD_NUMBER: _ClassVar[int]
    jobspec: str
    or_reserve: bool
    key: str
    want_jgf: bool
    def __init__(self, jobspec: _Optional[str] = ..., or_reserve: _Optional[bool] = ..., key: _Optional[str] = ..., want_jgf: _Optional[bool] = ...) -> None: ...

class MatchAllocateResponse(_message.Message):
    __slots__ = ("job", "no_fit")
    JOB_FIELD_NUMBER: _ClassVar[int]
    NO_FIT_FIELD_NUMBER: _ClassVar[int]
    job: Job
    no_fit: NoFit
    def __init__(self, job: _Optional[_Union[Job, _Mapping]] = ..., no_fit: _Optional[_Union[NoFit, _Mapping]] = ...) -> None: ...

class Job(_message.Message):
    __slots__ = ("jobid", "key", "owner", "reserved", "start", "end", "resources", "jgf")
    JOBID_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    RESERVED_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    RESOURCES_FIELD_NUMBER: _ClassVar[int]
    JGF_FIELD_NUMBER: _ClassVar[int]
    jobid: int
    key: str
    owner: str
    reserved: bool
    start: int
    end: int
    resources: _containers.RepeatedCompositeFieldContainer[Resource]
    jgf: str
    def __init__(self, jobid: _Optional[int] = ..., key: _Optional[str] = ..., owner: _Optional[str] = ..., reserved: _Optional[bool] = ..., start: _Optional[int] = ..., end: _Optional[int] = ..., resources: _Optional[_Iterable[_Union[Resource, _Mapping]]] = ..., jgf: _Optional[str] = ...) -> None: ...

class Resource(_message.Message):
    __slots__ = ("path", "amount", "exclusive")
    PATH_FIELD_NUMBER: _ClassVar[int]
    AMOUNT_FIELD_NUMBER: _ClassVar[int]
    EXCLUSIVE_FIELD_NUMBER: _ClassVar[int]
    path: str
    amount: int
    exclusive: bool
    def __init__(self, path: _Optional[str] = ..., amount: _Optional[int] = ..., exclusive: _Optional[bool] = ...) -> None: ...

class NoFit(_message.Message):
    __slots__ = ("reason", "satisfiable")
    REASON_FIELD_NUMBER: _ClassVar[int]
    SATISFIABLE_FIELD_NUMBER: _ClassVar[int]
    reason: str
    satisfiable: bool
    def __init__(self, reason: _Optional[str] = ..., satisfiable: _Optional[bool] = ...) -> None: ...

class CancelRequest(_message.Message):
    __slots__ = ("jobid", "key")
    JOBID_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    jobid: int
    key: str
    def __init__(self, jobid: _Optional[int] = ..., key: _Optional[str] = ...) -> None: ...

class CancelResponse(_message.Message):
    __slots__ = ("cancelled",)
    CANCELLED_FIELD_NUMBER: _ClassVar[int]
    cancelled: bool
    def __init__(self, cancelled: _Optional[bool] = ...) -> None: ...

class SatisfyRequest(_message.Message):
    __slots__ = ("jobspec",)
    JOBSPEC_FIELD_NUMBER: _ClassVar[int]
    jobspec: str
    def __init__(self, jobspec: _Optional[str] = ...) -> None: ...

class SatisfyResponse(_message.Message):
    __slots__ = ("satisfiable", "reason")
    SATISFIABLE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    satisfiable: bool
    reason: str
    def __init__(self, satisfiable: _Optional[bool] = ..., reason: _Optional[str] = ...) -> None: ...

class ListJobsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListJobsResponse(_message.Message):
    __slots__ = ("jobs",)
    JOBS_FIELD_NUMBER: _ClassVar[int]
    jobs: _containers.RepeatedCompositeFieldContainer[Job]
    def __init__(self, jobs: _Optional[_Iterable[_Union[Job, _Mapping]]] = ...) -> None: ...

class GetGraphRequest(_message.Message):
    __slots__ = ("want_usage",)
    WANT_USAGE_FIELD_NUMBER: _ClassVar[int]
    want_usage: bool
    def __init__(self, want_usage: _Optional[bool] = ...) -> None: ...

class GetGraphResponse(_message.Message):
    __slots__ = ("jgf", "usage")
    class UsageEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: NodeUse
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[NodeUse, _Mapping]] = ...) -> None: ...
    JGF_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    jgf: str
    usage: _containers.MessageMap[str, NodeUse]
    def __init__(self, jgf: _Optional[str] = ..., usage: _Optional[_Mapping[str, NodeUse]] = ...) -> None: ...

class NodeUse(_message.Message):
    __slots__ = ("fraction", "jobs")
    FRACTION_FIELD_NUMBER: _ClassVar[int]
    JOBS_FIELD_NUMBER: _ClassVar[int]
    fraction: float
    jobs: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, fraction: _Optional[float] = ..., jobs: _Optional[_Iterable[str]] = ...) -> None: ...
