# Qwen Code, as it is published. It reads a prompt on stdin, and keeps its session under $HOME.
name: qwen-code
code: qwen-code
mode: per_input
command: [node, /opt/runner/node_modules/@qwen-code/qwen-code/cli.js, --continue, --yolo]
run_as: nobody
env:
  HOME: /workspace
  QWEN_CODE_SYSTEM_SETTINGS_PATH: /opt/runner/settings.json   # No telemetry, and no updates.
  QWEN_CODE_NO_RELAUNCH: "true"                               # One process, not two.
  ANTHROPIC_BASE_URL: https://api.anthropic.com
  ANTHROPIC_MODEL: claude-opus-5-6
credentials:
  - secret: anthropic
    host: api.anthropic.com
    header: x-api-key
    env: ANTHROPIC_API_KEY
    budget: {tokens: 5000000, per: 24h}
