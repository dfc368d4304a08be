#!/usr/bin/env bash
# Usage: conda.sh FOLDER PACKAGE...
# Installs packages of conda-forge into FOLDER, once. Without micromamba it exits with 77.
set -euo pipefail
[[ -e $1/installed ]] && exit
if ! command -v micromamba >/dev/null; then
    echo "dev: SKIPPED: this needs micromamba, to install ${*:2}" >&2
    exit 77
fi
echo "dev: installing ${*:2} from conda-forge" >&2
micromamba create --quiet --yes --prefix "$1" --override-channels --channel conda-forge "${@:2}" >&2
touch "$1/installed"
