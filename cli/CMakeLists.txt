torpor_module(shell shell rpc config)
torpor_module(setup setup shell store policy)
torpor_module(local local setup)
torpor_module(importer importer rootfs http crypto)
torpor_module(doctor doctor setup wire)
torpor_module(commands commands/* shell policy bundle file_parts importer)
torpor_program(torpor-full full commands doctor local)

# The linker leaves out the commands that front/main.c does not name, and the libraries that only those need.
torpor_program(torpor front commands)
set_target_properties(torpor PROPERTIES STATIC_GRPC ON)
add_dependencies(torpor torpor-full)
