"""Builds the Cython extensions. Everything else is in pyproject.toml."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

BUILD = ".build"  # build/ holds source here
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "initializedcheck": False,
    "auto_pickle": False,
}

sources = sorted(
    path for package in ("fluxion", "graphs", "sidecar") for path in Path(package).rglob("*.pyx")
)
extensions = [
    Extension(".".join(path.with_suffix("").parts), [str(path)], extra_compile_args=["-O2", "-g0"])
    for path in sources
]

setup(
    ext_modules=cythonize(extensions, build_dir=f"{BUILD}/c", compiler_directives=DIRECTIVES),
    options={"build": {"build_base": BUILD}, "build_ext": {"parallel": os.cpu_count()}},
)
