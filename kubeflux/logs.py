"""Structured logs on standard error: readable on a terminal, and JSON lines anywhere else."""

import sys
from typing import Any

import msgspec
import structlog

from kubeflux.text import printable


def configure(quiet: bool = False) -> None:
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("iso", key="time"),
            structlog.processors.format_exc_info,
            _as_text if sys.stderr.isatty() else _as_json,
        ],
        wrapper_class=structlog.make_filtering_bound_logger("error" if quiet else "info"),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )


def _as_json(_logger: object, _level: str, entry: Any) -> str:
    return msgspec.json.encode(entry, enc_hook=str).decode()


def _as_text(_logger: object, _level: str, entry: Any) -> str:
    head = f"{entry.pop('time')[11:19]} {entry.pop('level'):7} {entry.pop('event')}"
    return printable(" ".join([head, *(f"{key}={value}" for key, value in entry.items())]))
