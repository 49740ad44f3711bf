# The CLI's config, for ~/.config/torpor/client.yaml. It holds a token, so keep it private.

# The `listen` of one or more schedulers. Each is tried in turn.
endpoints: [10.0.0.1:7420]
# The cluster's authority: a copy of /etc/torpor/ca.crt.
ca_file: ca.crt
# From `torpor token create`.
token: paste-it-here
