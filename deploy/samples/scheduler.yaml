# A scheduler's config, for /etc/torpor/scheduler.yaml. `torpor cluster init` writes one, and the keys that it
# names. A key that is commented out shows its default, or else an example. A change needs a restart.

# Clients connect to `listen`, and nodes to `uplink_listen`.
listen: 10.0.0.1:7420
uplink_listen: 10.0.0.1:7421
# Serves /metrics and /healthz, which need no token. None by default.
metrics_listen: 127.0.0.1:7422

# By default, the host's name.
#name: control-1
#region: local

# The certificate has scheduler.torpor as its common name and as a DNS name, beside those that clients use.
tls:
  ca_file: keys/ca.crt
  cert_file: keys/scheduler.torpor.crt
  key_file: keys/scheduler.torpor.key

# Torpor compacts etcd's history, so give it a cluster of its own.
etcd:
  endpoints: [https://10.0.0.1:7479]
  tls:
    ca_file: keys/etcd-ca.crt
    cert_file: keys/etcd-client.crt
    key_file: keys/etcd-client.key

# s3://BUCKET/PREFIX, with its keys in store.env, or a folder that every host has.
store: s3://my-bucket/torpor
# Without this key, nothing stored can be read: back it up.
master_key_file: keys/master.key
admin_token_file: keys/admin.token

# For `torpor node join`.
authority:
  # The key of the first certificate in tls.ca_file.
  key_file: keys/ca.key
  # Where a new node finds the schedulers: every `listen`, and every `uplink_listen`.
  endpoints: [10.0.0.1:7420]
  uplinks: [10.0.0.1:7421]
  # How long a node's certificate is valid. The node renews it by itself.
  #certificate_lifetime: 90d

# Connects this region to others. Connected regions trust each other fully. None by default.
#peer_listen: 10.0.0.1:7423
#peers:
#  - name: us
#    # The `peer_listen` of its schedulers, and a copy of their tls.ca_file.
#    endpoints: [us-1.example.com:7423]
#    ca_file: us-ca.crt

# A node that is silent for this long is lost. Whole seconds, from 2s to 10m.
#node_lease: 10s
# When the tail of a log moves from etcd to the store.
#seal_size: 1MiB
#seal_age: 60s
# How often the objects of dropped snapshots are deleted.
#gc_interval: 5m
# Delete nothing from the store, as during a restore.
#hold_deletions: false
# How long these are kept: code that nothing uses, audit events and usage, and lifecycle events.
#code_retention: 7d
#audit_retention: 90d
#keep_lifecycle_events: 10000
# The limit on open calls, of all tenants together. Lower it to bound the memory that stalled streams can take.
#max_open_calls: 12000
# The lifetime of the token with which a node's bridge fetches a runner's secrets.
#run_token_ttl: 15m

# Like a node's `egress`, but for the OAuth2 token endpoints that schedulers call.
#egress:
#  allow_private: [10.20.0.0/16]
