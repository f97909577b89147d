#!/usr/bin/env bash
# The nightly job, in the steps that .github/workflows/nightly.yml calls.
#
#   scripts/nightly.sh                  every shard of every suite in turn, then the merge
#   scripts/nightly.sh fuzz SUITE I     shard I of one suite; new findings do not fail it
#   scripts/nightly.sh merge            join the shards, write the reports, fail on new findings
#
# docs/ci.md lists the NIGHTLY_* variables.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
out=${NIGHTLY_OUT:-$root/reports/nightly}
# Steps that run apart agree on the day; a whole run must not be mixed with an earlier one.
if [ $# = 0 ]; then clock=%s; else clock=%Y%m%d; fi
seed=${NIGHTLY_SEED:-$(date -u +$clock)}
shards=${NIGHTLY_SHARDS:-4}
read -ra suites <<< "${NIGHTLY_SUITES:-builtin-eager builtin-export builtin-source builtin-source-export x2paddle}"
read -ra flags <<< "${NIGHTLY_FLAGS:---all --time 30m}"

usage() {
    echo "usage: $0 [fuzz builtin-MODE|x2paddle SHARD | merge]" >&2
    exit 2
}

fuzz() {
    local suite=$1 shard=$2 status=0 target baseline=known.toml
    case $suite in
        builtin-eager) target=(--mode eager --test "values,gradients,invalid,folding") ;;
        builtin-export) target=(--mode export --test "values,folding") ;;
        builtin-source) target=(--mode source --test "values,gradients") ;;
        builtin-source-export) target=(--mode source-export) ;;
        x2paddle) target=(--target x2paddle --opset 7-15) baseline=known-x2paddle.toml ;;
        *) usage ;;
    esac
    [ "$suite" = x2paddle ] || target+=(--target builtin --domain all)
    if [ -f "$root/reports/$baseline" ]; then
        target+=(--baseline "$root/reports/$baseline")
    fi
    # Only the merged summary goes to the job's page.
    GITHUB_STEP_SUMMARY='' convfuzz run "${target[@]}" "${flags[@]}" --seed "$seed" \
        --shard "$shard/$shards" --out "$out/shards/$suite-$shard" || status=$?
    [ "$status" -le 1 ] || return "$status"
}

merge() {
    local suite stores merged status=0
    shopt -s nullglob
    for suite in "${suites[@]}"; do
        stores=("$out/shards/$suite"-[0-9]*)
        merged=$out/merged/$suite
        if [ ${#stores[@]} = 0 ]; then
            echo "error: no shard of $suite is in $out/shards" >&2
            status=3
            continue
        fi
        convfuzz merge "${stores[@]}" --out "$merged" --junit "$merged/junit.xml" --check ||
            status=$?
        convfuzz report --out "$merged" || status=$?
    done
    return "$status"
}

case "${1:-} $#" in
    "fuzz 3") fuzz "$2" "$3" ;;
    "merge 1") merge ;;
    " 0")
        for suite in "${suites[@]}"; do
            for shard in $(seq "$shards"); do
                fuzz "$suite" "$shard"
            done
        done
        merge
        ;;
    *) usage ;;
esac
