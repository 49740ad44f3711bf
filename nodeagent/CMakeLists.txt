add_library(wire INTERFACE)
torpor_export_headers(wire INTERFACE wire)

torpor_static_program(torpor-init init wire)
torpor_static_program(torpor-launch launcher wire)

torpor_module(host host wire bundle snapshot ebpf PkgConfig::seccomp)
torpor_module(runner runner host rpc)
torpor_module(network network host rpc channel ebpf outbox PkgConfig::mnl)
torpor_program(torpor-node agent runner network config)
add_dependencies(torpor-node torpor-init torpor-launch torpor-bridge)

torpor_test(protocol runner)
torpor_test(changes host)
