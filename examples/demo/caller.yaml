name: caller
credentials:
  - secret: model-key
    host: api.model.test
    header: x-api-key
    env: MODEL_KEY
    budget: {tokens: 1000, per: 24h}
