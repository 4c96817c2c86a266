# Sourced from the project's root: makes .venv if need be, installs the project with the extras in $1, and enters it.
venv=${MINDYOLO_VENV:-$PWD/.venv}

if [[ ! -x $venv/bin/pip ]]; then
    python=
    for candidate in ${PYTHON:-python3 python3.12 python3.11 python3.10 python}; do
        if "$candidate" -c 'import sys; sys.exit(not (3, 10) <= sys.version_info[:2] <= (3, 12))' 2>/dev/null; then
            python=$candidate
            break
        fi
    done
    if [[ -z $python ]]; then
        echo "MindYOLO needs Python 3.10, 3.11 or 3.12. Install one, or name it: PYTHON=/path/to/python $0" >&2
        exit 2
    fi
    "$python" -m venv "$venv"
fi

installed="$PWD $(cksum <pyproject.toml)"
if [[ $(cat "$venv/installed-$1" 2>/dev/null) != "$installed" ]]; then
    echo "Installing into $venv. MindSpore is a large download, so the first time takes a few minutes."
    "$venv/bin/pip" install --quiet --disable-pip-version-check --editable ".[$1]"
    echo "$installed" >"$venv/installed-$1"
fi
export PATH=$venv/bin:$PATH
