add_library(fuzzing INTERFACE)
torpor_export_headers(fuzzing INTERFACE .)
add_library(replay OBJECT replay.c)
target_link_libraries(replay PRIVATE fuzzing base)
add_custom_target(fuzzers)

if(TORPOR_FUZZ)
  # GCC defines this under ASan and clang does not. With it, coroutines tell ASan of their stacks.
  target_compile_definitions(loop PRIVATE __SANITIZE_ADDRESS__)
endif()

# torpor_fuzzer(NAME DEPENDENCY...): NAME.c under libFuzzer, or else as a test that replays corpus/NAME.
function(torpor_fuzzer name)
  add_executable(fuzz_${name} ${name}.c)
  set_target_properties(fuzz_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_link_libraries(fuzz_${name} PRIVATE fuzzing ${ARGN})
  add_dependencies(fuzzers fuzz_${name})
  if(TORPOR_FUZZ)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    target_link_libraries(fuzz_${name} PRIVATE replay)
    add_test(NAME fuzz_${name} COMMAND fuzz_${name} ${CMAKE_CURRENT_SOURCE_DIR}/corpus/${name})
    set_tests_properties(fuzz_${name} PROPERTIES TIMEOUT 120 ENVIRONMENT G_SLICE=always-malloc)
  endif()
endfunction()

function(torpor_wrap target scope)
  list(TRANSFORM ARGN PREPEND LINKER:--wrap=)
  target_link_options(${target} ${scope} ${ARGN})
endfunction()

add_library(fuzzing_vault OBJECT vault.c)
target_link_libraries(fuzzing_vault PUBLIC fuzzing store)
torpor_wrap(fuzzing_vault INTERFACE loop_offload)

foreach(name dns frames http mask meter sniff)
  torpor_fuzzer(${name} inspect)
endforeach()
torpor_fuzzer(etcd_framing etcd)
torpor_fuzzer(rule policy)
torpor_fuzzer(yaml config)
torpor_fuzzer(transfer transfer base)
torpor_fuzzer(runner runner)
torpor_fuzzer(object fuzzing_vault)
torpor_fuzzer(map fuzzing_vault snapshot)

torpor_fuzzer(segment fuzzing_vault mailbox)
torpor_wrap(fuzz_segment PRIVATE vaults_get runner_read runner_peek view_release etcd_read)

torpor_fuzzer(init calls)
torpor_wrap(fuzz_init PRIVATE socket_connect sandbox_out_of_memory_kills rpc_arena rpc_receive rpc_send rpc_reply)

torpor_fuzzer(session runner)
torpor_wrap(fuzz_session PRIVATE socket_connect socket_write link_receive sandbox_out_of_memory_kills log_write
            rpc_open rpc_receive rpc_call_free rpc_call)
