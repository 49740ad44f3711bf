"""All that a cluster shows of what it has stored, to be compared with what it shows later."""

LISTS = ["template list", "code list", "image list", "secret list", "secret keys", "token list",
         "tenant list"]
STREAMS = ["audit", "events"]
LASTING_RUNNER_FIELDS = ["name", "id", "template", "code", "pinned", "owner", "labels", "created",
                         "ephemeral", "expires"]
LASTING_USAGE_FIELDS = ["runner_id", "owner", "requests", "input_tokens", "output_tokens"]


def covers(now, then):
    """Whether a value still says all that it said. It may have new fields, and leave out empty ones."""
    if isinstance(then, dict) and isinstance(now or {}, dict):
        return all(covers((now or {}).get(key), value) for key, value in then.items())
    if isinstance(then, list) and isinstance(now, list):
        return len(now) == len(then) and all(map(covers, now, then))
    return now == then or (now is None and not then)


def only(fields, rows):
    return [{field: row[field] for field in fields if field in row} for row in rows]


class Inventory:
    """Of the tenant whose admin takes it."""

    def __init__(self, client):
        runners = client.rows("list")
        names = [runner["name"] for runner in runners]
        # The rows that a command must still print, among others.
        self.lists = {command: client.rows(*command.split()) for command in LISTS}
        self.lists["list"] = only(LASTING_RUNNER_FIELDS, runners)
        self.lists["usage"] = only(LASTING_USAGE_FIELDS, client.rows("usage"))
        for name in names:
            if manual := [row for row in client.snapshots(name) if row["kind"] == "manual"]:
                self.lists[f"snapshot list {name}"] = manual
        # The rows that a command must still print first, in their order.
        self.streams = {command: client.rows(*command.split())
                        for command in STREAMS + [f"log {name}" for name in names]}
        self.streams = {command: rows for command, rows in self.streams.items() if rows}

    def check(self, client):
        for command, rows in self.lists.items():
            now = client.rows(*command.split())
            for row in rows:
                count = sum(covers(each, row) for each in now)
                assert count == 1, f"`torpor {command}` shows {row} {count} times, in {now}"
        for command, rows in self.streams.items():
            now = client.rows(*command.split())
            assert len(now) >= len(rows), f"`torpor {command}` had {len(rows)} rows, and has {len(now)}"
            for each, row in zip(now, rows):
                assert covers(each, row), f"`torpor {command}` showed {row}, and shows {each} in its place"
