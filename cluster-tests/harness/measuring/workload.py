"""The workspace that benchmarks move about, and how they run commands on it."""
import contextlib
import os
import subprocess
import tempfile
from pathlib import Path

from harness import ROOT
from harness.measuring.timing import milliseconds

TEMPLATE = {"snapshot_every": "never", "idle": {"freeze": "never", "hibernate": "never"},
            "resources": {"memory": "8GiB"}}
# Ten files from all over the tree.
CHOOSE = "find one/include one/python -type f -name '*.[hp]*' | sort | awk 'NR % 997 == 0' | head -10 >edited"


def sh(script, folder):
    restic = {"RESTIC_PASSWORD": "bench", "RESTIC_REPOSITORY": f"{folder}.restic",
              "RESTIC_CACHE_DIR": f"{folder}.cache"}
    return subprocess.run(["sh", "-ec", script], cwd=folder, check=True, stdout=subprocess.PIPE, text=True,
                          env={**os.environ, **restic}).stdout


@contextlib.contextmanager
def make_archive():
    """A git repository of /usr/include, Python packages, node_modules and three large libraries."""
    with tempfile.TemporaryDirectory(prefix="torpor-bench-") as path:
        print("\n" + sh(f"""
            mkdir one; cd one; cp -r /usr/include include; cp -r /usr/lib/python3/dist-packages python
            cp -r {ROOT}/build/clients/node_modules .; rm -r node_modules/@qwen-code node_modules/.bin/qwen
            cp /usr/lib/*/libLLVM-14.so.1 /usr/lib/*/libclang-14.so.1 /usr/lib/*/libicudata.so.72 .
            cd include; git init -q; git add .
            git -c user.name=b -c user.email=b@b.test -c gc.auto=0 commit -qm all
            cd ../..; {CHOOSE}; tar -cf workspace.tar one edited; zstd -q3 workspace.tar
            echo "$(du -sm --apparent-size one | cut -f1) MiB in $(find one -type f | wc -l) files"
            rm -r one""", path))
        yield Path(path, "workspace.tar")


def run(api, pb, name, script):
    start = pb.ExecStart(name=name, command=["sh", "-ec", script])
    responses = list(api.Exec(iter([pb.ExecRequest(start=start)])))
    assert responses[-1].exit.status == 0, responses


def timed(action, *arguments):
    os.sync()
    return milliseconds(action, *arguments)
