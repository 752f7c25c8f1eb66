#!/usr/bin/env bash
# Train on all GPUs of this host, in the background, so that the run outlives the terminal.
#
#   launch/train.sh RUN --config avazu --config.data.path=train.gz
#
# `kill PID` saves a checkpoint and stops. The same command goes on from there.
set -euo pipefail
run=${1:?usage: launch/train.sh RUN --config FILE|PRESET [--config.KEY=VALUE ...]}
run=${run%/}
shift
mkdir -p "$(dirname "$run")"
nohup "${PYTHON:-python3}" -m gainjax.main train --workdir "$run" "$@" >>"$run.log" 2>&1 &
echo "Training as process $!. Follow it with: tail -f $run.log"
