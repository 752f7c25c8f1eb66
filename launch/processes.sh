#!/usr/bin/env bash
# Train with several processes on this host, one GPU each: a cluster in small.
#
#   launch/processes.sh 4 --config avazu --workdir runs/avazu
#
# If one process fails, or this script is stopped, the others stop too. The same command goes on from there.
set -euo pipefail
count=${1:?usage: launch/processes.sh COUNT --config FILE|PRESET [--workdir RUN] [--config.KEY=VALUE ...]}
shift
trap 'kill $(jobs -p) 2>/dev/null; wait; exit 143' INT TERM
for ((number = 0; number < count; number++)); do
  "${PYTHON:-python3}" -m gainjax.main train "$@" --config.parallel.coordinator="127.0.0.1:${PORT:-29500}" \
    --config.parallel.processes="$count" --config.parallel.process="$number" \
    --config.parallel.local_devices="$number" &
done
for ((number = 0; number < count; number++)); do
  wait -n || { status=$? && kill -KILL $(jobs -p) 2>/dev/null; exit "$status"; }
done
