"""The manual's examples run as they are written, and its references match the programs."""
import os
import re
import shutil
import subprocess

import pytest
import yaml

from harness import BUILD, PATIENCE_S, ROOT
from harness.clients import manual
from harness.cluster import ENVIRONMENT, Cluster, run_cli
from harness.regions import await_link, region
from harness.servers.images import Layout, busybox, link, tar

DOCS = ROOT / "docs"
# Pages whose commands are not run here, and what runs them.
ELSEWHERE = {"installing": "stock-host/checks.py", "operations": "hosting/test_setup.py",
             "development": "faults/test_chaos.py", "storage": "disks/test_s3.py",
             "ebpf": "tenants/test_audit.py", "tutorial": "interfaces/test_tutorial.py",
             "sdks": "interfaces/test_sdks.py"}
# What a test cannot have: the internet, a person at a terminal, and commands that never end.
STAND_INS = {"docker://debian:12": "docker://127.0.0.1:5000/public/debian:12",
             "apt-get update && apt-get install -y gcc": "touch /usr/bin/gcc",
             "-it -- bash": "-t -- sh -c 'test -t 0'", " --follow": "", "sudo ": ""}
TALLY = "torpor code push tally examples/tally; torpor template apply examples/tally/template.yaml\n"
SCRIBE = TALLY + "torpor create scribe --template tally\n"
# For each page: what it takes for granted, and what must hold after its examples.
PAGES = {
    "access": ("", "torpor tenant list | grep acme; torpor token list | grep ada"),
    "audit": ("torpor create coder-4", "torpor audit | grep coder-4"),
    "deploying": ("cp -r examples/tally build; for n in 1 2 3; do echo $n >build/n; "
                  "torpor code push agent build; done; echo 4 >build/n\n"
                  "sed 's/name: tally/name: coder/; s/code: tally/code: agent@3/' build/template.yaml "
                  "| torpor template apply -; torpor create coder-1 --template coder; "
                  "torpor create coder-2 --template coder", "torpor get coder-2 | grep agent@3"),
    "egress": ("", "torpor egress builder-1 | grep npmjs; ! torpor egress builder-1 | grep -w pypi.org"),
    "fleet": (SCRIBE, "torpor exec scribe -- true"),
    "hibernation": (SCRIBE, "torpor get elder; torpor timer list scribe | grep 'is the build done'"),
    "images": ("", "torpor exec bea -- ls /usr/bin/gcc"),
    "monitoring": (SCRIBE, "torpor events | grep created"),
    "runners": ("", "torpor create r --template shout; torpor send r hello --wait | grep HELLO"),
    "working": ("mkdir -p project/out src; touch project/out/a draft; torpor create ada\n"
                r"printf 'all:\ncheck:\n\tseq 2000\n' | tee src/Makefile >Makefile; "
                "torpor cp src ada:; torpor cp Makefile ada:", "test -f results/a"),
}
PLACEHOLDERS = {"revoke ID": 'revoke "$(torpor token create --role app)"',
                "eu-1, eu-2": "local",
                "torpor egress builder-1 --": "torpor create builder-1 --template builder; "
                                              "torpor egress builder-1 --",
                "torpor forward ada 8080:8000": "timeout 1 torpor forward ada 8080:8000 || (($? == 124))"}


def script_of(page):
    """A block of YAML is applied if it is a template or a tenant. Configs are parsed at least."""
    script = ""
    for language, text in manual.blocks(page, "sh", "yaml"):
        if language == "sh":
            script += text
        elif "name" in (document := yaml.safe_load(text)):
            script += f"torpor {'tenant' if 'quota' in document else 'template'} apply - <<'END'\n{text}END\n"
    return script


def follow(script, folder, config):
    for written, run in {**STAND_INS, **PLACEHOLDERS}.items():
        script = script.replace(written, run)
    shutil.copytree(ROOT / "examples", folder / "examples", dirs_exist_ok=True)
    result = subprocess.run(["bash", "-exo", "pipefail", "-c", script], cwd=folder, stdin=subprocess.DEVNULL,
                            capture_output=True, text=True, timeout=4 * PATIENCE_S,
                            env={**ENVIRONMENT, "PATH": f"{BUILD}/bin:{os.environ['PATH']}",
                                 "TORPOR_CONFIG": str(config)})
    assert result.returncode == 0, result.stderr[-2000:]
    return result.stdout


@pytest.fixture
def debian(registry, folder):
    layout = Layout(folder / "layout")
    registry.push(layout.tag("v", layout.image(tar(*busybox(), link("usr/bin/test", "busybox")))),
                  "public/debian:12")


@pytest.fixture
def own_cluster(folder):
    """For a page that starts one itself."""
    cluster = Cluster(folder / "cluster")
    yield cluster
    cluster.local("up")
    cluster.close()


def in_folder(script, cluster):
    return re.sub(r"(?:build/bin/)?(torpor local \w+)", rf"\1 --dir {cluster.folder}", script)


@pytest.mark.parametrize("name", PAGES)
@pytest.mark.cluster(allow_private="10.20.0.0/16")
def test_the_examples_of_a_page_run(request, cluster, folder, name):
    if name == "images":
        request.getfixturevalue("debian")
    given, outcome = PAGES[name]
    follow(f"{given}\n{script_of(DOCS / f'{name}.md')}\n{outcome}", folder, cluster.config)


def test_the_readme_runs(debian, own_cluster, folder):
    """The rest of the README is ./dev, which has started this test, and the demo, which has its own."""
    script = re.sub(r"^sudo \./dev .*", "", script_of(ROOT / "README.md"), flags=re.M)
    follow(in_folder(script, own_cluster), folder, own_cluster.config)
    own_cluster.local("up")
    assert own_cluster.data("twin", "input") == ["buy more coffee"] and own_cluster.sh("ada",
                                                                                       "ls") == "examples"


def test_the_page_of_regions_runs(own_cluster, folder):
    first, rest = script_of(DOCS / "regions.md").split("\n", 1)
    follow(in_folder(first, own_cluster), folder, own_cluster.config)
    await_link(region(own_cluster, "a"), region(own_cluster, "b"))
    follow(rest, folder, own_cluster.config)
    assert own_cluster.get("scout")["region"] == "a"


def test_the_page_of_credentials_runs(internet, cluster, folder):
    *outside, inside = script_of(DOCS / "credentials.md").replace("anthropic.com", "api.test").splitlines()
    (folder / "key.txt").write_text("the-key\n")
    (folder / "token.txt").write_text("the-token\n")
    follow("\n".join(outside), folder, cluster.config)
    cluster.ok("create", "r", "--template", "coder", "--owner", "user-17")
    cluster.sh("r", f"echo '{{}}' >request.json; {inside}")
    assert internet.sent_to("api.api.test", "x-api-key") == ["the-key"]


def test_no_page_has_examples_that_nothing_runs():
    with_examples = {page.stem for page in manual.PAGES if manual.blocks(page, "sh", "python", "ts")}
    assert with_examples == {"README", "api", "credentials", "regions", *PAGES, *ELSEWHERE} - {"runners"}
    assert all((ROOT / "cluster-tests" / test).exists() for test in ELSEWHERE.values())


def test_the_table_of_commands_is_the_clis():
    rows = list(manual.command_rows(lambda *words: run_cli(*words, "--help").stdout.decode()))
    assert (DOCS / "cli.md").read_text().splitlines()[-len(rows) - 1:] == ["|---|---|---|", *rows]


def test_the_calls_that_take_a_key_are_those_named(pb):
    keyed = {method.name for method in pb.DESCRIPTOR.services_by_name["Torpor"].methods
             if "idempotency_key" in method.input_type.fields_by_name}
    row = re.search(r"^\| (.*) \| With the same `idempotency_key`", (DOCS / "api.md").read_text(), re.M)
    assert set(row[1].replace("`", "").split()) == keyed


def test_every_link_leads_somewhere_and_the_readme_to_every_page():
    reached = set()
    for page in *manual.PAGES, ROOT / "CHANGELOG.md":
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", manual.prose(page)):
            target = (page.parent / path).resolve() if path else page
            assert target.exists() and (not anchor or anchor in manual.anchors(target)), (page, path, anchor)
            reached |= {target} if page.stem == "README" else set()
    assert reached >= set(manual.PAGES[1:])


def test_the_test_of_each_promise_exists():
    named = re.findall(r"`([a-z_]+): (\w+)`", (DOCS / "promises.md").read_text())
    assert named
    for file, test in named:
        assert f"def test_{test}(" in next(ROOT.glob(f"cluster-tests/*/test_{file}.py")).read_text()


def test_the_readmes_program_is_one_that_the_sdks_tests_run():
    [program] = manual.blocks(ROOT / "README.md", "python")
    assert program in manual.blocks(DOCS / "sdks.md", "python")
