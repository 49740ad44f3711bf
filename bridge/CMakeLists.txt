torpor_module(channel wire loop)
torpor_module(inspect inspect policy PkgConfig::ssl PkgConfig::crypto ${HTTP_PARSER_LIBRARY} resolv)
torpor_module(net net loop crypto policy PkgConfig::ssl PkgConfig::cares)
torpor_module(bridge_sandboxes sandboxes channel ebpf outbox metrics)
torpor_program(torpor-bridge proxy bridge_sandboxes inspect net config PkgConfig::seccomp)

torpor_test(inspect inspect)
