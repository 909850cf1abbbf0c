"""Our definitions of two community APIs, for clusters that do not have them yet."""

from importlib.resources import files
from typing import Any

import yaml


def load() -> list[dict[str, Any]]:
    sources = sorted((file for file in files(__name__).iterdir() if file.name.endswith(".yaml")), key=str)
    return [yaml.safe_load(source.read_text()) for source in sources]
