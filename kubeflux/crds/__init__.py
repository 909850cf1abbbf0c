"""The CRDs of the group kubeflux.io, and our definitions of two community APIs for clusters that lack them."""

from importlib.resources import files
from typing import Any

import yaml


def load() -> list[dict[str, Any]]:
    sources = sorted((file for file in files(__name__).iterdir() if file.name.endswith(".yaml")), key=str)
    return [yaml.safe_load(source.read_text()) for source in sources]


def own() -> list[dict[str, Any]]:
    return [each for each in load() if each["spec"]["group"] == "kubeflux.io"]
