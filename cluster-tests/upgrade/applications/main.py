"""An application on the Python SDK, written against the first release. main.mjs does the same in TypeScript.
Its arguments are a folder of runner code and the name of a runner that exists."""
import json
import sys

import torpor

code_folder, existing = sys.argv[1:]
seen = {}

with torpor.Client() as client:
    seen["existing"] = client.get(existing).ask("later").text()

    code = client.push_code("py-app", code_folder)
    client.apply_template("py-app", code=code, command=["python3", "-S", "/opt/runner/main.py"])
    client.set_secret("py-app", "hush")
    runner = client.get_or_create("py-app", template="py-app", labels={"made-by": "python"})
    seen["listed"] = [each.id for each in client.list(labels={"made-by": "python"})] == [runner.id]
    runner.ask("one", key="first").wait()
    seen["repeated"] = runner.ask("one", key="first").text()

    runner.write_file("file", "kept")
    snapshot = runner.snapshot().id
    runner.ask("two").wait()
    runner.hibernate()
    seen["woken"] = runner.ask("three").text()
    result = runner.exec("cat file -; exit 3", stdin=" too")
    seen["command"] = [result.exit, result.text]

    with runner.fork("py-fork") as fork:
        seen["fork"] = [fork.ask("four").text(), fork.read_file("file").decode()]
    runner.rewind(snapshot)
    seen["rewound"] = runner.ask("five").text()
    seen["log"] = [event.text for event in runner.events(1, kinds=["input"])]
    timer = runner.create_timer("tick", after=3600).id
    seen["timers"] = len(runner.timers())
    runner.delete_timer(timer)
    seen["egress"] = list(runner.egress(allow=["one.web.test"]))
    runner.delete()
    try:
        client.get("py-app")
    except torpor.NotFound:
        seen["deleted"] = True

    client.apply_template("py-shell", mode="per_input", command=["sh"])
    with client.create(template="py-shell") as shell:
        try:
            shell.ask("exit 4").wait()
        except torpor.InputFailed as error:
            seen["failed"] = error.exit

print(json.dumps(seen))
