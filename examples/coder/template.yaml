name: coder
code: coder
command: [node, /opt/runner/main.mjs]
check: [node, --check, /opt/runner/main.mjs]
env:
  ANTHROPIC_BASE_URL: https://api.anthropic.com
  CODER_MODEL: claude-opus-5-6
credentials:
  - secret: anthropic
    host: api.anthropic.com
    header: x-api-key
    env: ANTHROPIC_API_KEY
    budget: {tokens: 5000000, per: 24h}
