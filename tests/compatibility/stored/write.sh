#!/usr/bin/env bash
# How the files beside this one were written: by the code of each release, which `git archive` gives.
# Run it only to add a kind of file. What a release wrote must never be edited.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
scratch=/tmp/released  # an adapter records its base's whole path
mkdir "$scratch"
trap 'rm -rf "$scratch"' EXIT
cp -r "$here/../predictors" "$scratch"
mkdir "$scratch/stored"
cp "$here"/*.{jsonl,csv} "$scratch/stored"
cd "$scratch/stored"
export DNLI_BENCH_CACHE=$scratch/cache

release() {
    mkdir -p "$scratch/$1" "$1"
    git -C "$here/../../.." archive "$1" benchmark baselines | tar -x -C "$scratch/$1"
    export PYTHONPATH=$scratch/$1/benchmark:$scratch/$1/baselines
}
bench() { python -m dnli_bench "$@"; }
start=../predictors/temperature/weights/df20a9e65e54d56a
language_model=../predictors/stack/weights/255ded692411ae77

release 2e68b8c
sed -e "s#^model = .*#model = \"$start\"#" -e 's/^learning_rate = .*/learning_rate = 1e-2/' \
    -e 's/^trained_layers = .*/trained_layers = 0/' "$scratch/2e68b8c/baselines/dnli_baselines/recipes/cpu.toml" \
    > 2e68b8c/recipe.toml
bench baseline softmax --gold gold.jsonl --recipe 2e68b8c/recipe.toml --train train.jsonl \
    --save-model 2e68b8c/model -o 2e68b8c/trained.jsonl
bench baseline recalibration --gold gold.jsonl --from 2e68b8c/trained.jsonl --oracle -o 2e68b8c/oracle.jsonl
bench baseline chance --task pk2019 -o "$scratch/chance.jsonl"
bench submit "$scratch/chance.jsonl" --name first --track no-soft-labels --description Uniform. \
    --submissions 2e68b8c/submissions
bench score 2e68b8c/submissions/first/runs/run1.jsonl --format json > 2e68b8c/entry-score.json

release bef0f65
bench prompt nli > bef0f65/prompt.toml
bench baseline llm --gold gold.jsonl --model "$language_model" --prompt bef0f65/prompt.toml --orders 2 \
    -o bef0f65/prompted.jsonl

release b111bad
bench tasks new pairs --gold gold.jsonl -o b111bad/pairs.toml
bench tasks new stars --gold stars.csv --gold-columns item=review,annotator=who,vote=stars,text=words,split=part \
    --gold-labels low,mid,high --ordinal --drop-vote skip -o b111bad/stars.toml
bench score stars-run.jsonl --task b111bad/stars.toml --format json > b111bad/stars-score.json
printf 'model = "%s"\n[nli]\nlearning_rate = 1e-2\ntrained_layers = 0\nadapter_rank = 2\n' "$start" > "$scratch/lora.toml"
bench baseline recalibration --task b111bad/pairs.toml --recipe "$scratch/lora.toml" --train train.jsonl \
    --save-model b111bad/adapter --save b111bad/predictor -o b111bad/adapted.jsonl
bench submit b111bad/adapted.jsonl --task b111bad/pairs.toml --name adapted --track dev-soft-labels \
    --description Adapted. --submissions b111bad/submissions

cp -r 2e68b8c bef0f65 b111bad "$here"
