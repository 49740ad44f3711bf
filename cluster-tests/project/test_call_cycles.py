"""No source files call each other in a circle, so that each can be understood from those below it."""
import graphlib
import re
import subprocess

import pytest

from harness import BUILD, ROOT


def symbols_of(source):
    """Returns the global symbols that a source file defines, and those that it uses, from its object file."""
    component, *rest = source.relative_to(ROOT).parts
    objects = list((BUILD / component / "CMakeFiles").glob(f"*.dir/{'/'.join(rest)}.o"))
    assert objects, f"{source} has not been compiled"
    newest = max(objects, key=lambda path: path.stat().st_mtime)
    defined, used = set(), set()
    listing = subprocess.check_output(["nm", "--extern-only", "--portability", newest], text=True)
    for line in listing.splitlines():
        name, kind = line.split()[:2]
        (used if kind == "U" else defined).add(name)
    return defined, used


def find_cycle(symbols):
    """Takes the defined and used symbols of each file. Returns files that form a circle, or None."""
    graph = {caller: [callee for callee, (defined, _) in symbols.items() if defined & used]
             for caller, (_, used) in symbols.items()}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1][::-1]
    return None


def sources_in(folders):
    return [source for folder in folders for source in (ROOT / folder).rglob("*.c")]


# Each entry is one program, since two programs may use the same name.
OWN_PROGRAMS = ["nodeagent/init", "nodeagent/launcher"]
AGENT = [f"nodeagent/{path.name}" for path in (ROOT / "nodeagent").iterdir()
         if path.is_dir() and f"nodeagent/{path.name}" not in [*OWN_PROGRAMS, "nodeagent/tests"]]
GROUPS = {"agent": AGENT, **{folder: [folder] for folder in [*OWN_PROGRAMS, "scheduler/control"]}}


@pytest.mark.parametrize("group", GROUPS)
def test_no_files_call_each_other_in_a_circle(group):
    symbols = {str(source.relative_to(ROOT)): symbols_of(source) for source in sources_in(GROUPS[group])}
    assert len(symbols) > 1
    cycle = find_cycle(symbols)
    assert not cycle, " calls ".join(cycle)


def test_a_circle_is_found():
    chain = {"a.c": ({"a"}, {"b"}), "b.c": ({"b"}, {"c"}), "c.c": ({"c"}, set())}
    assert find_cycle(chain) is None
    assert set(find_cycle({**chain, "c.c": ({"c"}, {"a"})})) == set(chain)


@pytest.mark.parametrize("header, folders", [
    ("sandbox_internal.h", {"sandbox"}),
    ("network_internal.h", {"network"}),
    ("instance_internal.h", {"instance", "running", "actions"}),
])
def test_an_internal_header_of_the_agent_stays_in_its_folders(header, folders):
    include = re.compile(rf'#include ".*/{re.escape(header)}"')
    sources = (ROOT / "nodeagent").rglob("*.[ch]")
    users = {path.parent.name for path in sources if include.search(path.read_text())}
    assert users == folders
