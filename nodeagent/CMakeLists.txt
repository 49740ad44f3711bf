add_library(wire INTERFACE)
torpor_export_headers(wire INTERFACE wire)

torpor_static_program(torpor-init init wire)
# The library is built with ASan, which cannot be linked statically.
target_sources(torpor-init PRIVATE $<TARGET_PROPERTY:transfer,SOURCES>)
target_include_directories(torpor-init PRIVATE ${PROJECT_BINARY_DIR}/include/transfer)
torpor_static_program(torpor-launch launcher wire)

torpor_module(host host wire bundle parts rootfs snapshot ebpf PkgConfig::seccomp)
torpor_module(runner runner host rpc)
torpor_module(network network host rpc channel ebpf outbox PkgConfig::mnl)
torpor_module(visits visits host rpc)
torpor_program(torpor-node agent runner network visits config identity monitor policy)
add_dependencies(torpor-node torpor-init torpor-launch torpor-bridge)

torpor_test(protocol runner)
torpor_test(changes host)
