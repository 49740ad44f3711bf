"""Ways to make a cluster's hosts and services fail, and the checker of what comes of it."""
