#!/usr/bin/env bash
# Builds the Python and TypeScript clients into build/sdk/, each only if its sources have changed.
# `sdk/build.sh check` also type-checks the Python one; compiling does that for the other.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

python=/usr/bin/python3
out=$PWD/build/sdk
protos=(proto/torpor/v1/*.proto)

digest() {
    find "$@" -type f ! -name '*.pyc' -print0 | sort -z | xargs -0 sha256sum | sha256sum
}

# Runs the function STEP, unless it has succeeded on these sources before.
update() {
    local step=$1 stamp=$out/$1.stamp wanted
    wanted=$(digest "${@:2}")
    [[ -f $stamp && $(<"$stamp") == "$wanted" ]] && return
    rm -f "$stamp"
    "$step"
    echo "$wanted" >"$stamp"
}

build_python() {
    rm -rf "$out/python" "$out"/*.whl
    cp -r sdk/python "$out/python"
    protoc -I proto --plugin=protoc-gen-grpc=/usr/bin/grpc_python_plugin \
        --{python,grpc}_out="$out/python" --mypy_out="quiet:$out/python" "${protos[@]}"
    # The API's only service is in api.proto.
    find "$out/python/torpor/v1" -name '*_grpc.py' ! -name 'api_*' -delete
    touch "$out/python/torpor/v1/__init__.py"
    $python -m pip wheel --quiet --no-deps --no-index --no-build-isolation --no-cache-dir \
        --wheel-dir "$out" "$out/python"
}

run_npm() {
    (cd "$out/typescript" && npm --cache "$out/../npm-cache" --ignore-scripts --no-audit --no-fund \
        --no-update-notifier --loglevel error "$@" >/dev/null)
}

# The one step that needs the network.
install_modules() {
    cp sdk/typescript/package{,-lock}.json "$out/typescript"
    run_npm ci
}

build_typescript() {
    local folder=$out/typescript
    rm -rf "$folder"/{src,dist} "$out"/*.tgz
    cp -r sdk/typescript/. "$folder"
    mkdir "$folder/src/generated"
    protoc -I proto --plugin="$folder/node_modules/.bin/protoc-gen-ts_proto" --ts_proto_out="$folder/src/generated" \
        --ts_proto_opt={outputServices=grpc-js,env=node,forceLong=bigint,importSuffix=.js,outputIndex=true,useExactTypes=false} \
        "${protos[@]}"
    "$folder/node_modules/.bin/tsc" --project "$folder"
    run_npm pack --pack-destination "$out"
}

check_python() {
    (cd "$out/python" && $python -m mypy --cache-dir "$out/mypy-cache" --package torpor)
}

if [[ $# -gt 1 || ${1:-check} != check ]]; then
    echo "Usage: sdk/build.sh [check]" >&2
    exit 2
fi
mkdir -p "$out/typescript"
exec {lock}>"$out/lock"
flock "$lock"
compgen -G "$out/*.whl" >/dev/null || rm -f "$out/build_python.stamp"
compgen -G "$out/*.tgz" >/dev/null || rm -f "$out/build_typescript.stamp"
update build_python sdk/build.sh sdk/python "${protos[@]}"
update install_modules sdk/typescript/package-lock.json
update build_typescript sdk/build.sh sdk/typescript "${protos[@]}"
(($# == 0)) || update check_python sdk/build.sh sdk/python "${protos[@]}"
