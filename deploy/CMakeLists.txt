# No file that is installed names the prefix, so `cmake --install --prefix` can choose any.

# The programs find each other in one folder.
install(TARGETS torpor torpor-bridge torpor-full torpor-init torpor-launch torpor-node torpor-scheduler
        DESTINATION libexec/torpor)
foreach(program torpor torpor-node torpor-scheduler)
  file(CREATE_LINK ../libexec/torpor/${program} ${CMAKE_CURRENT_BINARY_DIR}/${program} SYMBOLIC)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${program} DESTINATION bin)
endforeach()

add_custom_command(
  OUTPUT torpor.1 torpor.bash
  COMMAND torpor manual > torpor.1
  COMMAND torpor completion > torpor.bash
  DEPENDS torpor)
add_custom_target(cli-help ALL DEPENDS torpor.1 torpor.bash)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/torpor.1 DESTINATION share/man/man1)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/torpor.bash DESTINATION share/bash-completion/completions RENAME torpor)
install(DIRECTORY man/ DESTINATION share/man/man8)

install(DIRECTORY systemd/ DESTINATION lib/systemd/system FILES_MATCHING PATTERN *.service)
install(FILES systemd/sysusers.conf DESTINATION lib/sysusers.d RENAME torpor.conf)
install(FILES systemd/sysctl.conf DESTINATION lib/sysctl.d RENAME 50-torpor.conf)
install(DIRECTORY samples DESTINATION share/torpor)
install(FILES prometheus/alerts.yaml DESTINATION share/torpor/prometheus)

install(DIRECTORY ../proto/torpor/v1 DESTINATION include/torpor)
install(DIRECTORY ../examples/tally DESTINATION share/torpor/examples PATTERN __pycache__ EXCLUDE)
install(FILES ../README.md ../CHANGELOG.md DESTINATION share/doc/torpor)
install(DIRECTORY ../docs DESTINATION share/doc/torpor)
