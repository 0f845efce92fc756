#!/usr/bin/env bash
# Checks and times Braze on a real GPU. `./dev gpu` runs this, and a bundle holds it as run.sh.
#
# Usage: run.sh [tests] [sanitizer] [bench] [peers] [rows]    With no step, the first four.
#   BRAZE_GPU_SECONDS  The time for all steps together (460). A step that runs out fails.
#   BRAZE_GPU_SIZES    The sizes that bench times ("table odd"). The peers get the first.
#   BRAZE_GPU_RESULTS  The folder for logs and JSON (gpu-results, beside bin/).
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
export BRAZE_SOURCE_DIR=${BRAZE_SOURCE_DIR:-$here}
bin=${BRAZE_BIN_DIR:-$here/bin}
results=${BRAZE_GPU_RESULTS:-$(dirname "$bin")/gpu-results}
benchmarks=$BRAZE_SOURCE_DIR/benchmarks
suite=("$bin/suite_benchmark" "$benchmarks/suite/manifest.json" --device cuda)
cores=$(nproc)

steps=("$@")
(($#)) || steps=(tests sanitizer bench peers)
for step in "${steps[@]}"; do
  [[ $step =~ ^(tests|sanitizer|bench|peers|rows)$ ]] && continue
  echo "unknown step '$step': the steps are tests, sanitizer, bench, peers and rows" >&2
  exit 2
done

mkdir -p "$results"
rm -f "$results"/{bench,peers,rows,rows-peers}.json
scratch=$(mktemp -d)
trap 'jobs -rp | xargs -r kill; wait; rm -rf "$scratch"' EXIT
export BRAZE_CACHE_DIR=$scratch/cache

# The tests would skip without a GPU, which must not pass for success.
printf 'input x: f32[4]\ny = neg(x)\noutput y\n' >"$scratch/probe.braze"
probe=$("$bin/braze" run "$scratch/probe.braze" --device cuda --check 2>&1) ||
  { tail -n 1 <<<"$probe" >&2 && exit 1; }
device=$(sed -n 's/^device  *//p' <<<"$probe")
default_sizes="table odd" peer_device=cuda
if [[ $device == *simulated* ]]; then
  device+=". A rehearsal: the times below say nothing about any GPU."
  default_sizes=cache peer_device=cpu
fi
read -ra sizes <<<"${BRAZE_GPU_SIZES:-$default_sizes}"

# job NAME COMMAND...  Starts a command once a core is free, with a log and a cache of its own.
job() {
  local name=$step-$1
  while (($(jobs -rp | wc -l) >= cores)); do wait -n || true; done
  {
    BRAZE_CACHE_DIR=$scratch/$name timeout --kill-after 5 \
      "$((deadline > SECONDS ? deadline - SECONDS : 1))" "${@:2}" &
    trap 'kill $!' TERM
    wait $! ||
      echo "$name.log: status $?" | sed 's/status 124$/out of time/' >>"$scratch/$step.failed"
  } >"$results/$name.log" 2>&1 &
}

# shard NAME INDEX COUNT COMMAND...  One part of a GoogleTest program, less its CPU tests.
shard() {
  job "$1-$2" env GTEST_SHARD_INDEX="$2" GTEST_TOTAL_SHARDS="$3" "${@:4}" --gtest_filter='-*/cpu'
}

# Sums GoogleTest's closing lines, such as "[  PASSED  ] 12 tests."
count() {
  cat "$results/$step"-*.log | awk -v kind="$1" \
    '$2 == kind && $5 ~ /^tests?[.,]$/ { sum += $4 } END { print sum + 0 }'
}

# Each step starts its jobs, and may set `detail`.
tests() {
  local program index
  for program in program_tests runtime_tests; do
    for ((index = 0; index < cores; ++index)); do
      shard "$program" "$index" "$cores" "$bin/$program"
    done
  done
  wait
  detail="$(count PASSED) passed, $(count FAILED) failed, $(count SKIPPED) skipped"
}

sanitizer() {
  local program tool graph index
  program=$(PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin command -v compute-sanitizer) ||
    { verdict=skipped detail="compute-sanitizer is not installed" && return; }
  # Some tests make driver calls fail on purpose.
  local watch=("$program" --error-exitcode 1 --report-api-errors no --tool)
  for tool in racecheck memcheck synccheck; do
    job "$tool-suite" "${watch[@]}" "$tool" "${suite[@]}" --size cache --seconds 0
  done
  for index in 0 1 2 3; do
    shard memcheck-program_tests "$index" 64 "${watch[@]}" memcheck "$bin/program_tests"
  done
  for tool in racecheck memcheck; do
    for graph in "$BRAZE_SOURCE_DIR"/examples/*.braze; do
      job "$tool-$(basename "$graph" .braze)" "${watch[@]}" "$tool" \
        "$bin/braze" run "$graph" --device cuda
    done
  done
  detail="the suite, the examples and a sixteenth of program_tests"
}

bench() {
  job suite "${suite[@]}" --size "${sizes[@]}" --check-size "${sizes[0]}" --seconds 0.2 \
    --json "$results/bench.json"
  detail="checked at size '${sizes[0]}'; the kernels' labels are in bench-suite.log"
}

# time_peers FILE SIZE...  Fails if there is no PyTorch.
time_peers() {
  detail=$(python3 -c 'import importlib.metadata as m; print("PyTorch", m.version("torch"))' \
    2>/dev/null) || { detail="PyTorch is not installed" && return 1; }
  job torch python3 "$benchmarks/gpu_peers.py" --device "$peer_device" --size "${@:2}" \
    --json "$results/$1"
}

peers() { time_peers peers.json "${sizes[0]}" || verdict=skipped; }

rows() {
  local lengths=(rows_32k rows_128k rows_256k)
  if [[ $device == *simulated* ]]; then
    verdict=skipped detail="too large for the simulator"
    return
  fi
  job suite "${suite[@]}" --size "${lengths[@]}" --check-size "${lengths[@]}" --seconds 0.2 \
    --json "$results/rows.json"
  wait
  time_peers rows-peers.json "${lengths[@]}" || true
}

summary=("Device: $device")
status=0
later=${#steps[@]}
for step in "${steps[@]}"; do
  echo "running $step" >&2
  rm -f "$results/$step"-*.log
  started=$SECONDS verdict=ok detail=""
  later=$((later - 1))
  deadline=$((${BRAZE_GPU_SECONDS:-460} - 70 * later)) # Leaves each later step some time.
  case $step in
    tests) tests ;;
    sanitizer) sanitizer ;;
    bench) bench ;;
    peers) peers ;;
    rows) rows ;;
  esac
  wait
  if [[ -e $scratch/$step.failed ]]; then
    verdict=FAILED status=1
    cat "$scratch/$step.failed" >&2
    tail -n 25 "$results/$(head -n 1 "$scratch/$step.failed" | cut -d : -f 1)" | cut -c -300 >&2
    grep -h '^\[  FAILED  \] [^0-9].* ms)$' "$results/$step"-*.log | head -n 30 >&2 || true
  fi
  summary+=("$(printf '%-10s%-8s%4d s  %s' "$step" "$verdict" $((SECONDS - started)) "$detail")")
done

printf '%s\n' "${summary[@]}" "Logs: $results" ""
python3 "$benchmarks/gpu_table.py" "$results"/{bench,peers}.json
python3 "$benchmarks/gpu_table.py" "$results"/{rows,rows-peers}.json
exit "$status"
