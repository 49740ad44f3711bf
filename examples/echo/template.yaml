name: echo
code: echo
command: [/opt/runner/echo-runner]
resources: {memory: 64MiB}
