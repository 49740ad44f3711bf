#!/bin/sh
# Runs a command in network and mount namespaces of its own, with loopback and no route out.
set -eu
# shellcheck disable=SC2016
exec unshare --net --mount --propagation private sh -c 'ip link set lo up && exec "$@"' isolated "$@"
