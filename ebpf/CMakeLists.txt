foreach(name sandbox tracker writers)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.bpf.o)
  list(APPEND objects ${object})
  add_custom_command(
    OUTPUT ${object}
    COMMAND ${CLANG} -target bpf -mcpu=v3 -O2 -g -Wall -Werror -I ${PROJECT_SOURCE_DIR}
            -idirafter /usr/include/${CMAKE_LIBRARY_ARCHITECTURE} -MD -MF ${object}.d
            -c ${CMAKE_CURRENT_SOURCE_DIR}/programs/${name}.bpf.c -o ${object}
    DEPENDS programs/${name}.bpf.c
    DEPFILE ${object}.d)
endforeach()
set_source_files_properties(loader/object.S PROPERTIES OBJECT_DEPENDS "${objects}"
                                                       COMPILE_OPTIONS -Wa,-I${CMAKE_CURRENT_BINARY_DIR})

torpor_module(ebpf loader policy PkgConfig::bpf)
target_sources(ebpf PRIVATE loader/object.S)
