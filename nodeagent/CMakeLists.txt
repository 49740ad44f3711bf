add_library(wire INTERFACE)
torpor_export_headers(wire INTERFACE wire)

torpor_static_program(torpor-init init/* wire)
# The library is built with ASan, which cannot be linked statically.
target_sources(torpor-init PRIVATE $<TARGET_PROPERTY:transfer,SOURCES>)
target_include_directories(torpor-init PRIVATE ${PROJECT_BINARY_DIR}/include/transfer)
torpor_static_program(torpor-launch launcher wire)

torpor_module(life life base)
torpor_module(host host wire bundle file_parts rootfs snapshot)
torpor_module(disk disk host ebpf)
torpor_module(sandbox sandbox disk PkgConfig::seccomp)
torpor_module(runner runner sandbox rpc)
torpor_module(network network sandbox rpc channel ebpf outbox PkgConfig::mnl)
torpor_module(calls calls sandbox rpc)
torpor_program(torpor-node agent/* life runner network calls config identity monitor policy)
add_dependencies(torpor-node torpor-init torpor-launch torpor-bridge)

torpor_test(life life)
torpor_test(protocol runner)
torpor_test(changes disk)
