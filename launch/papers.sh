#!/usr/bin/env bash
# The papers' tables on the full data sets, with all GPUs of this host. The same command resumes.
#
#   launch/papers.sh avazu Avazu_x4/        # or criteo, frappe, taobao; then any --config.KEY=VALUE
set -euo pipefail
usage="usage: launch/papers.sh PRESET DATA [--config.KEY=VALUE ...]"
preset=${1:?$usage} data=${2:?$usage}
shift 2
flags=(--config "$preset" --config.data.path="$data" --seeds "${SEEDS:-5}" "$@")

table() {
  "${PYTHON:-python3}" -m gainjax.main compare "${flags[@]}" --workdir "runs/$preset/$1" "${@:2}" >/dev/null
}

if [[ $preset == taobao ]]; then
  table encoders --models sum_pooling,din,dien,dsin,gru4rec,sasrec,bert4rec,bst,maf_s,maf_c,dot_product,autoattention
  table all-fields --models din_plus,dsin_plus,cfi,autoattention_minus,autoattention_unpruned
  table sparsity --vary model.sparsity 0.2 0.4 0.6 0.8
else
  table models --models lr,fm,dnn,wide_deep,ipnn,deepfm,dcn,xdeepfm,afn_plus,dcnv2,finalmlp,qnn,gain
  table strategies --vary model.recipe paper default --vary model.strategy topk threshold hybrid
  table transfer --models lr,fm --config.model.crosses_from="runs/$preset/models/gain/seed-0"
fi
