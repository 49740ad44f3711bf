name: tally
code: tally
command: [python3, /opt/runner/main.py]
resources: {cpu: 1, memory: 512MiB, disk: 1GiB}
