"""The request tree, and Flux jobspecs that compile to it."""

from jobspec.reader import Jobspec, JobspecError, load_jobspec, parse_jobspec
from jobspec.source import DocumentError

__all__ = ["DocumentError", "Jobspec", "JobspecError", "load_jobspec", "parse_jobspec"]
