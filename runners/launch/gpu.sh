#!/usr/bin/env bash
# Tests CUDA against the CPU, then prints the GPU's speed table. Run from the checkout: gpu.sh [DATA]
# It needs no network: tkgc alone is installed, into a temporary directory, for the Python at hand.
set -euo pipefail
python=${PYTHON:-python3}
data=${1:-demo:entities=7000:facts=90000:days=365}
[[ -e $data ]] && data=$(realpath "$data")
[[ -n ${TKGC_DATA:-} ]] && TKGC_DATA=$(realpath "$TKGC_DATA")
"$python" -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "torch finds no usable GPU")'
python=$("$python" -c 'import sys; print(sys.executable)')

directory=$(mktemp -d)
trap 'rm -rf "$directory"' EXIT
"$python" runners/launch/install_offline.py "$directory"
cd "$directory"
"$python" -m pytest -q tests/test_cuda.py
"$python" -m runners.profiling.gpu "$data"
