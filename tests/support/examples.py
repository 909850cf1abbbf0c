"""The example manifests, and how their Jobs end."""

from pathlib import Path

import yaml

EXAMPLES = Path(__file__).parents[2] / "examples"


def has(condition):
    return lambda job: any(each["type"] == condition for each in job["status"].get("conditions", []))


def example(name):
    return list(yaml.safe_load_all((EXAMPLES / name).read_text()))
