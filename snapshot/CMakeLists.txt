torpor_module(snapshot . store)

torpor_test(snapshot snapshot)
