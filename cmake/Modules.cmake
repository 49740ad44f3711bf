# The source root is on no include path. Each module exports a tree that holds a link to its own headers and
# nothing else, so including a module that is not a declared dependency fails to compile.

add_library(checked INTERFACE)
if(TORPOR_SANITIZE)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  target_compile_options(checked INTERFACE ${sanitizers})
  target_link_options(checked INTERFACE ${sanitizers})
  target_compile_definitions(checked INTERFACE TORPOR_FAILPOINTS)
else()
  target_compile_definitions(checked INTERFACE _FORTIFY_SOURCE=2)
endif()
if(TORPOR_FUZZ)
  # Clang 14 takes a variable that is there only for its cleanup for an unused one.
  target_compile_options(checked INTERFACE -fsanitize=fuzzer-no-link -Wno-unused-variable)
endif()

function(torpor_export_headers target scope folder)
  set(root ${PROJECT_BINARY_DIR}/include/${target})
  file(REMOVE_RECURSE ${root})
  file(GLOB headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/*.h)
  foreach(header ${headers})
    cmake_path(GET header PARENT_PATH parent)
    file(MAKE_DIRECTORY ${root}/${parent})
    file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${header} ${root}/${header} SYMBOLIC)
  endforeach()
  target_include_directories(${target} ${scope} ${root})
endfunction()

# torpor_module(TARGET FOLDER DEPENDENCY...): a library of the C files in FOLDER.
function(torpor_module target folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.c)
  add_library(${target} STATIC ${sources})
  torpor_export_headers(${target} PUBLIC ${folder})
  target_link_libraries(${target} PUBLIC checked ${ARGN})
endfunction()

# torpor_program(TARGET FOLDER DEPENDENCY...): an executable of the C files in FOLDER.
function(torpor_program target folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.c)
  add_executable(${target} ${sources})
  torpor_export_headers(${target} PRIVATE ${folder})
  target_link_libraries(${target} PRIVATE ${ARGN})
endfunction()

# torpor_static_program(...): the same, for what runs where no shared library can be counted on. ASan cannot
# be linked statically, so these get the checks of UBSan alone, as traps.
function(torpor_static_program target folder)
  torpor_program(${target} ${folder} ${ARGN})
  target_link_options(${target} PRIVATE -static-pie)
  if(TORPOR_SANITIZE)
    target_compile_options(${target} PRIVATE -fsanitize=undefined -fsanitize-undefined-trap-on-error)
  endif()
endfunction()

# torpor_test(NAME DEPENDENCY...): the cmocka program tests/test_NAME.c.
function(torpor_test name)
  add_executable(test_${name} tests/test_${name}.c)
  set_target_properties(test_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_link_libraries(test_${name} PRIVATE testing ${ARGN})
  add_test(NAME ${name} COMMAND test_${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 120 ENVIRONMENT G_SLICE=always-malloc)
endfunction()
