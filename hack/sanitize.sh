#!/usr/bin/env bash
# Builds a copy of the kernels with AddressSanitizer, and fuzzes them and the parsers. Run it in the environment of `make test`.
set -euo pipefail
cd "$(dirname "$0")/.."
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
git ls-files -z | xargs -0 cp --parents --target-directory "$copy"
cd "$copy"
CFLAGS="-fsanitize=address -fno-omit-frame-pointer" python setup.py --quiet build_ext --inplace
LD_PRELOAD="$(cc -print-file-name=libasan.so) $(cc -print-file-name=libstdc++.so)"
export LD_PRELOAD PYTHONPATH=$copy PYTHONMALLOC=malloc ASAN_OPTIONS=detect_leaks=0
python hack/fuzz_parsers.py --rounds "${ROUNDS:-500}"
python -m pytest -q tests/fluxion tests/graphs tests/sidecar tests/kubeflux/shim/test_{gangs,preemption,time}.py
python -m tests.support.sim.long_run --runs 50 --stresses 0
