name: tally
code: tally
command: [python3, /opt/runner/main.py]
check: [python3, -c, "compile(open('/opt/runner/main.py').read(), 'main.py', 'exec')"]
resources: {cpu: 1, memory: 512MiB, disk: 1GiB}
