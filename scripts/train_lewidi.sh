#!/bin/sh
# Train with the default settings on sets of the LeWiDi shared tasks, and record the time and the peak memory.
#   sh scripts/train_lewidi.sh FOLDER_OF_THE_DATA OUTPUT_FOLDER HS-Brexit Paraphrase CSC
# For true timings, set DNLI_BENCH_CACHE to an empty folder. Further flags of `train` go in FLAGS.
set -eu
data=$1 out=$2
shift 2
mkdir -p "$out"
for set in "$@"; do
  case $set in HS-Brexit) scale= ;; *) scale=--ordinal ;; esac
  /usr/bin/time -v -o "$out/$set.time" python -m dnli_bench train --gold "$data/${set}_test.json" \
    --gold-dev "$data/${set}_dev.json" --gold-train "$data/${set}_train".json* $scale ${FLAGS:-} \
    -o "$out/$set" --format json > "$out/$set.json"
done
