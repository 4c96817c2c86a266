#!/usr/bin/env bash
# Installs everything and runs the tests: the quick ones, or with --all every one. Other arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/setup.sh mpi,dev

chosen="not slow"
if [[ ${1:-} == --all ]]; then
    chosen=
    shift
fi
export OMP_NUM_THREADS=1  # the two processes' idle threads would spin on each other's cores
exec pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder -m "$chosen" "$@"
