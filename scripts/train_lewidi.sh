#!/bin/sh
# Train with the default settings on sets of the LeWiDi shared tasks, and record the time and the peak memory.
#   sh scripts/train_lewidi.sh FOLDER_OF_THE_DATA OUTPUT_FOLDER HS-Brexit Paraphrase CSC VariErrNLI
# For true timings, set DNLI_BENCH_CACHE to an empty folder. Further flags, such as --per-annotator, go in FLAGS.
set -eu
data=$1 out=$2
shift 2
mkdir -p "$out"
for set in "$@"; do
  case $set in HS-Brexit) kind= ;; VariErrNLI) kind=--multi-label ;; *) kind=--ordinal ;; esac
  /usr/bin/time -v -o "$out/$set.time" python -m dnli_bench train --gold "$data/${set}_test.json" \
    --gold-dev "$data/${set}_dev.json" --gold-train "$data/${set}_train".json* $kind ${FLAGS:-} \
    -o "$out/$set" --format json > "$out/$set.json"
done
