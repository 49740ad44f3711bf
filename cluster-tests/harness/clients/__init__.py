"""Ways to use a cluster other than the CLI: gRPC, the SDKs, and the manual's examples."""
