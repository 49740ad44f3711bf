find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

pkg_check_modules(archive REQUIRED IMPORTED_TARGET libarchive)
pkg_check_modules(bpf REQUIRED IMPORTED_TARGET libbpf)
pkg_check_modules(cares REQUIRED IMPORTED_TARGET libcares)
pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)
pkg_check_modules(crypto REQUIRED IMPORTED_TARGET libcrypto)
pkg_check_modules(curl REQUIRED IMPORTED_TARGET libcurl)
pkg_check_modules(event REQUIRED IMPORTED_TARGET libevent_core)
pkg_check_modules(evhttp REQUIRED IMPORTED_TARGET libevent_extra)
pkg_check_modules(glib REQUIRED IMPORTED_TARGET glib-2.0)
pkg_check_modules(jansson REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(mnl REQUIRED IMPORTED_TARGET libmnl)
pkg_check_modules(protobuf REQUIRED IMPORTED_TARGET libprotobuf-c)
pkg_check_modules(seccomp REQUIRED IMPORTED_TARGET libseccomp)
pkg_check_modules(ssl REQUIRED IMPORTED_TARGET libssl)
pkg_check_modules(yaml REQUIRED IMPORTED_TARGET yaml-0.1)
pkg_check_modules(zstd REQUIRED IMPORTED_TARGET libzstd)

# pkg-config needs 18 s to resolve gRPC's dependencies, which the shared libraries record anyway.
find_library(GRPC_LIBRARY grpc REQUIRED)
find_library(GPR_LIBRARY gpr REQUIRED)

# Loading the 50 libraries of gRPC and Abseil takes longer than most calls. A program that runs for only one
# sets the property STATIC_GRPC.
cmake_path(GET GRPC_LIBRARY PARENT_PATH folder)
file(GLOB archives ${folder}/libabsl_*.a)
foreach(name grpc gpr upb address_sorting re2)
  find_library(${name}_ARCHIVE lib${name}.a REQUIRED)
  list(APPEND archives ${${name}_ARCHIVE})
endforeach()
add_library(static_grpc INTERFACE)
target_link_libraries(static_grpc INTERFACE "$<LINK_GROUP:RESCAN,${archives}>" PkgConfig::ssl PkgConfig::crypto
                                            PkgConfig::cares z stdc++ m)
add_library(shared_grpc INTERFACE)
target_link_libraries(shared_grpc INTERFACE ${GRPC_LIBRARY} ${GPR_LIBRARY})
set(GRPC_LIBRARIES $<IF:$<BOOL:$<TARGET_PROPERTY:STATIC_GRPC>>,static_grpc,shared_grpc>)

find_program(PROTOC protoc REQUIRED)
find_library(HTTP_PARSER_LIBRARY http_parser REQUIRED)
find_program(CLANG clang REQUIRED)
