#!/usr/bin/env bash
# Everything that needs a real GPU: the tests, a sample of them under compute-sanitizer, and the benchmarks.
#
#     tools/check_gpu.sh [tests] [sanitizer] [benchmarks]      (all three by default)
#
# It needs no network, and stops each part in time to end within nine minutes on 16 cores. $PYTHON must have oarlock,
# CuPy, nvmath-python, pytest and pytest-xdist, and for the benchmarks the GPU builds of PyTorch and JAX.
# The full output goes to $LOGS, by default build/gpu.
set -uo pipefail
cd "$(dirname "$0")/.."
PYTHON=${PYTHON:-python3}
LOGS=${LOGS:-build/gpu}
FRAMEWORKS=jax,torch-compile,torch-graphs,oarlock-forward,oarlock-step
mkdir -p "$LOGS"

tests() {
    OARLOCK_NUM_THREADS=1 timeout --foreground -s INT -k 5 190 "$PYTHON" -m pytest -q --tb=short -m gpu -n auto --maxprocesses 16 \
        tests/api/test_inference.py tests/acceptance tests/runtime/cuda  # the longest last, in case time runs out
}

sanitizer() {
    local tool status=0 jobs=()
    for tool in memcheck racecheck; do
        timeout --foreground -s INT -k 5 85 compute-sanitizer --tool "$tool" --error-exitcode 1 --report-api-errors no \
            "$PYTHON" -m pytest -q -m gpu tests/runtime/cuda/test_kernels.py &
        jobs+=($!)
    done
    for job in "${jobs[@]}"; do wait "$job" || status=1; done
    return $status
}

benchmarks() {
    timeout 240 "$PYTHON" benchmarks/run.py --device gpu --together 170 \
        --only call,mlp,pinn,lstm,solver,kalman,sampler,fusion,transformer,resnet,halves \
        --frameworks "$FRAMEWORKS"
}

# A row for each workload, in microseconds a step, and then the line with the ratios.
table() {
    awk -v listed="$FRAMEWORKS" '
        function row(first, cells,   at) {
            printf "%-12s", first
            for (at = 1; at <= count; at++) printf "%17s", (names[at] in cells ? cells[names[at]] : "-")
            print ""
        }
        BEGIN { count = split(listed, names, ","); for (at in names) times[names[at]] = names[at] }
        /^ / { times[$1] = ($2 == "too" ? "late" : $2); next }
        { row(workload, times); split("", times); workload = $1 }
        /^fastest peer/ { print }' "$1"
}

summary() {
    case $1 in
        tests) tail -n 1 "$2" ;;
        sanitizer) grep -E "SUMMARY|passed|failed" "$2" ;;
        benchmarks) table "$2" ;;
    esac
}

"$PYTHON" -c 'import oarlock; oarlock.set_device("gpu")' || exit 1  # or every test would skip, and pass
nvidia-smi --query-gpu=name,driver_version --format=csv,noheader
[ $# -gt 0 ] || set -- tests sanitizer benchmarks
failed=0
for part in "$@"; do
    case $part in tests | sanitizer | benchmarks) ;; *) echo "There is no part named $part" >&2; exit 2 ;; esac
    SECONDS=0
    if "$part" > "$LOGS/$part.log" 2>&1; then verdict=passed; else verdict=FAILED failed=1; fi
    echo "== $part: $verdict in $SECONDS s"
    summary "$part" "$LOGS/$part.log"
done
exit $failed
