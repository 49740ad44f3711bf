"""What a developer does on a laptop, in a Debian image that mmdebstrap has made."""
import pytest

from harness import DEBIAN_IMAGE
from harness.servers import mirrors
from harness.servers.images import tool

MIRROR = "https://mirror.web.test"
PROJECT = {
    "Makefile": "greet: main.o\n\t$(CC) -o $@ $^\nmain.o: /usr/include/greeter.h /usr/include/stdio.h\n",
    "main.c": "#include <greeter.h>\n#include <stdio.h>\nint main(void) { puts(GREETING); }\n",
    "package.json": '{"dependencies": {"greeter": "1"}}\n',
    ".gitignore": "greet\n*.o\nvenv\nnode_modules\npackage-lock.json\n",
}


@pytest.mark.cluster(nodes=2)
def test_a_project_is_set_up_and_built_and_is_as_it_was_after_waking_elsewhere(cluster, internet):
    mirrors.serve(internet, MIRROR)
    files = "".join(f"M 644 inline {name}\ndata {len(text)}\n{text}" for name, text in PROJECT.items())
    tool("git", "-C", internet.make_repository(), "fast-import", "--force",
         input=f"commit refs/heads/main\ncommitter t <t@t.test> 0 +0000\ndata 0\n{files}")
    cluster.ok("image", "import", "debian", DEBIAN_IMAGE)
    # With a credential the bridge ends TLS, so each tool has to trust its authority.
    cluster.secret("mirror-key", "the key")
    cluster.create("a", "--node", "node-1", image="debian", egress=["git.web.test"],
                   credentials=[{"secret": "mirror-key", "host": "mirror.web.test"}])
    cluster.sh("a", f"""
        echo 'deb [trusted=yes] {MIRROR}/apt ./' >/etc/apt/sources.list
        apt-get update; apt-get install -y greeter
        git clone -q https://git.web.test/git/repo.git .
        make
        python3 -m venv venv
        venv/bin/pip install --disable-pip-version-check --index-url {MIRROR}/pypi greeter
        npm install --no-audit --no-update-notifier --registry {MIRROR}/npm""")
    assert set(internet.sent_to("mirror.web.test", "authorization")) == {"Bearer the key"}

    cluster.ok("hibernate", "a")
    cluster.ok("wake", "a", "--node", "node-2")
    assert cluster.sh("a", """
        git status --porcelain; make; dpkg --verify greeter; stat -c %U /var/lib/greeter
        ./greet; venv/bin/python -m greeter; node -e 'require("greeter")'""").splitlines() == [
        "make: 'greet' is up to date.", "greeter", "hello from apt", "hello from pip", "hello from npm"]


@pytest.mark.cluster(nodes=1)
def test_headless_chromium_runs_a_pages_script(cluster):
    cluster.create("a")
    assert "<body>42" in cluster.sh("a", """
        echo '<body><script>document.body.textContent = 6 * 7</script>' >page.html
        chromium --headless --no-sandbox --disable-gpu --disable-quic --no-first-run --disable-sync \\
            --disable-background-networking --disable-component-update --dump-dom file://$PWD/page.html""")
