#!/bin/sh
# Runs a command with the kernels that were compiled into the image. `entrypoint.sh --compile` makes them.
set -eu
compiled=${ERELONG_KERNELS:-/opt/erelong/kernels}

# Numba's kernels suit one kind of processor, so it is told of a kind that takes in nearly all. An older processor
# compiles its own at the first start.
if [ "$(uname -m)" = aarch64 ]; then
    export NUMBA_CPU_NAME=generic NUMBA_CPU_FEATURES=
elif grep -qw avx2 /proc/cpuinfo && grep -qw fma /proc/cpuinfo && grep -qw bmi2 /proc/cpuinfo; then
    export NUMBA_CPU_NAME=x86-64-v3 NUMBA_CPU_FEATURES=
fi

if [ "${1:-}" = --compile ]; then
    NUMBA_CACHE_DIR=$compiled exec python -m predictors.engine.warmup
fi
# Numba uses no cache that it can't write, so they are copied to the volume.
{ mkdir -p "$NUMBA_CACHE_DIR" && cp -R "$compiled/." "$NUMBA_CACHE_DIR"; } 2>/dev/null || true
exec erelong "$@"
