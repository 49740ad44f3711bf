#!/usr/bin/env bash
# Builds each release in releases.txt from git, unless build/releases/VERSION/ already has it:
#
#   bin/                 its programs
#   python/              its Python SDK, installed
#   typescript/          a project in which its TypeScript SDK is installed
#   runner/              its runner libraries
#   sources.sha256       the digests of its C files
#
# A release is built by its own build files, so the layout of today's source tree does not matter.
set -euo pipefail
script=$(readlink -f "$0")
list=$(dirname "$script")/releases.txt

# Root may be testing a checkout that belongs to a user, which git would refuse to read.
repository() {
    git -c safe.directory='*' -C "$(dirname "$script")" "$@"
}

if ! root=$(repository rev-parse --show-toplevel); then
    echo "The upgrade test builds earlier releases from git, so it needs a clone of the repository." >&2
    exit 1
fi
releases=$root/build/releases

require_commit() {
    local version=$1 commit=$2 remedy="git fetch origin $2"
    repository cat-file -e "$commit^{commit}" 2>/dev/null && return
    if [[ $(repository rev-parse --is-shallow-repository) == true ]]; then
        remedy="git fetch --unshallow (this clone is shallow)"
    fi
    echo "The upgrade test needs release $version, but this clone lacks its commit $commit. Run: $remedy" >&2
    exit 1
}

# The next two run at the top of a release's source tree, and fill the folder that they are given.
build_programs() {
    cmake -S . -B build -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=RelWithDebInfo >/dev/null
    cmake --build build --target torpor torpor-{full,scheduler,node,bridge,launch,init} >build/log ||
        { tail -n 40 build/log >&2; exit 1; }
    mv build/bin "$1/bin"
}

build_libraries() {
    mkdir -p "$root/build/npm-cache"
    ln -s "$root/build/npm-cache" build/npm-cache
    sdk/build.sh
    /usr/bin/python3 -m pip install --quiet --no-index --no-deps --no-compile --no-cache-dir \
        --root-user-action=ignore --target "$1/python" build/sdk/*.whl
    mkdir "$1/typescript"
    mv build/sdk/typescript/node_modules "$1/typescript"
    tar --extract --file build/sdk/*.tgz --strip-components=1 --one-top-level="$1/typescript/node_modules/torpor"
    cp -r sdk/runner "$1/runner"
}

build_release() {
    local version=$1 commit=$2 folder=$releases/$1 stamp
    stamp="$commit $(sha256sum <"$script")"
    [[ -f $folder/stamp && $(<"$folder/stamp") == "$stamp" ]] && return
    require_commit "$version" "$commit"
    echo "Building release $version"
    rm -rf "$folder"
    mkdir -p "$folder/source"
    repository -C "$root" archive "$commit" | tar --extract --directory "$folder/source"
    (
        cd "$folder/source"
        find . -name '*.c' -print0 | xargs -0 sha256sum >"$folder/sources.sha256"
        build_programs "$folder"
        build_libraries "$folder"
    )
    rm -rf "$folder/source"
    echo "$stamp" >"$folder/stamp"
}

mkdir -p "$releases"
exec {lock}>"$releases/lock"
flock "$lock"
while read -r -u 3 version commit; do
    build_release "$version" "$commit"
done 3< <(grep -v -e '^#' -e '^$' "$list")
