"""`cluster init`, `node join`, backup and restore, as the operations manual has them."""
from harness.installation import Installation


def test_one_command_sets_up_a_cluster_and_one_joins_a_node(folder):
    with Installation(folder / "old") as old:
        old.start_control()
        old.await_control()
        old.ok("node", "join", old.ok("node", "token", "node-1").strip(), "--dir", old.folder / "node-1")
        old.start_node("node-1")
        old.create("a")
        old.ok("hibernate", "a")
        assert old.sh("a", "echo hi") == "hi"
