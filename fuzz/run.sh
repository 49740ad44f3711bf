#!/usr/bin/env bash
# run.sh BUILD [SECONDS [TARGET]]: runs the fuzzers of a build one after another, and fails if any finds a fault.
set -euo pipefail
seeds=$(dirname "$0")/corpus build=$1 seconds=${2:-60}
mapfile -t targets < <(ls "$seeds")

if [[ ! $seconds =~ ^[1-9][0-9]{0,5}$ || (-n ${3:-} && " ${targets[*]} " != *" $3 "*) ]]; then
    echo "SECONDS is from 1 to 999999, and TARGET one of: ${targets[*]}" >&2
    exit 2
fi
[[ -z ${3:-} ]] || targets=("$3")

status=0
for target in "${targets[@]}"; do
    mkdir -p "$build/corpus/$target" "$build/findings"
    log=$build/$target.log
    if G_SLICE=always-malloc "$build/tests/fuzz_$target" -max_total_time="$seconds" -max_len=8192 -timeout=30 \
        -print_coverage=1 -artifact_prefix="$build/findings/$target-" "$build/corpus/$target" "$seeds/$target" \
        &>"$log"; then
        awk -v target="$target" '$2 == "DONE" { print target ": " substr($1, 2) " runs, " $4 " edges" }' "$log"
    else
        grep -aE 'ERROR|runtime error|SUMMARY|Test unit written' "$log" || true
        echo "$target: failed; see $log"
        status=1
    fi
done
exit $status
