torpor_module(shell shell rpc config)
torpor_module(local local shell store policy)
torpor_module(importer importer rootfs http crypto)
torpor_program(torpor commands local bundle parts importer)
