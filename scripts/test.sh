#!/usr/bin/env bash
# Installs everything and runs the tests: the quick ones, or with --all every one. Other arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/setup.sh mpi,dev

if [[ ${1:-} == --all ]]; then
    shift
    exec pytest --numprocesses 2 --dist worksteal "$@"
fi
exec pytest -m "not slow" "$@"
