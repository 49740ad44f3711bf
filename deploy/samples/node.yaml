# A node's config, for /etc/torpor/node.yaml. `torpor node join` writes one, and the keys that it names. A key
# that is commented out shows its default, or else an example. After a change, restart torpor-node: its
# sandboxes go on running.

listen: 10.0.0.11:7430
# The address at which schedulers reach this node, if that is not `listen`.
#advertise: node-1.example.com:7430
# Serves /metrics and /healthz, which need no token. None by default.
metrics_listen: 127.0.0.1:7431
# The `uplink_listen` of every scheduler.
schedulers: [10.0.0.1:7421]

# The certificate is for NAME.node.torpor, which gives the node its name.
tls:
  ca_file: node/ca.crt
  cert_file: node/node.crt
  key_file: node/node.key

# The object store. It must be the one that the schedulers use.
store: s3://my-bucket/torpor
# Holds the runners' disks. It must be on a local ext4, XFS or Btrfs.
state_dir: /var/lib/torpor/node

# Which runners are placed here, and how many.
#pool: general
#labels: {zone: a}
#max_runners: 1000
# The runners placed here may together ask for the capacity times the overcommit factor. By default there is no
# such limit.
#capacity: {cpu: 16, memory: 64GiB, disk: 1TiB}
#overcommit: {cpu: 8, memory: 2, disk: 4}

# With less disk free, every runner is frozen. By default a tenth of the file system, and at most 2GiB.
#disk_floor: 2GiB
# With less memory available, idle runners hibernate early. By default a twentieth.
#memory_floor: 4GiB
# Space for caching the disks of hibernated runners. By default a quarter of the file system.
#cache_size: 100GiB
# How long unpacked code and images are kept once nothing here uses them.
#code_retention: 10m
#image_retention: 1d
# How long a disk that is set aside is kept.
#set_aside_retention: 7d
# How long a runner process has to answer `suspend` or `cancel`.
#grace: 10s

#egress:
#  # Ranges, private or this host's own, that a runner's rules may reach. None by default.
#  allow_private: [10.20.0.0/16]
#  # Ranges that no runner may ever reach.
#  deny: [203.0.113.0/24]
#  # The roots that servers are verified with.
#  ca_file: /etc/ssl/certs/ca-certificates.crt
# The files that resolve the names which runners look up. Every user must be able to read them.
#resolv_conf_file: /etc/resolv.conf
#hosts_file: /etc/hosts
