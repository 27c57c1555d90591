#!/usr/bin/env bash
# Compares training in kerf with training in PyTorch.
# shellcheck source=deploy/gpu-check/parts/common.sh
source "$(dirname "$0")/common.sh"

need_on_gpu libkerf_cuda.so
need_torch
CARDS=one exec "$PYTHON" "$bundle/parity.py" --device "$KERF_CHECK_DEVICE" --kerf "$bundle/kerf.sh"
