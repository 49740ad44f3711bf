# Static, so that the folder it is built into is a code bundle that runs on any image.
add_executable(echo-runner echo/main.c)
set_target_properties(echo-runner PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples/echo)
target_link_libraries(echo-runner PRIVATE ${jansson_STATIC_LIBRARIES})
target_link_options(echo-runner PRIVATE -static LINKER:--strip-all)
