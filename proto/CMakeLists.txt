set(staged ${CMAKE_CURRENT_BINARY_DIR}/staged)
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})

# protobuf-c derives C names from the package (Torpor__Stored__V1__Runner). Its option for a shorter prefix
# (Stored__Runner) goes into a staged copy, so that users of the .proto files need nothing of protobuf-c.
function(stage_proto path prefix)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path}.proto)
  file(READ ${path}.proto text)
  file(CONFIGURE OUTPUT ${staged}/${path}.proto @ONLY CONTENT
       "@text@import \"protobuf-c/protobuf-c.proto\";\noption (pb_c_file).c_package = \"@prefix@\";\n")
  set(inputs ${inputs} ${staged}/${path}.proto PARENT_SCOPE)
  set(outputs ${outputs} ${generated}/${path}.pb-c.c ${generated}/${path}.pb-c.h PARENT_SCOPE)
endfunction()

foreach(part access api audit disks egress exec files images lifecycle log nodes overview ports regions runners snapshots swaps
             templates timers trust)
  stage_proto(torpor/v1/${part} api)
endforeach()
stage_proto(torpor/cluster/v1/cluster cluster)
stage_proto(torpor/cluster/v1/peer cluster)
stage_proto(torpor/bridge/v1/bridge wire)
stage_proto(torpor/config/v1/config config)
stage_proto(torpor/stored/v1/objects stored)
stage_proto(torpor/stored/v1/records stored)
stage_proto(torpor/stored/v1/regions stored)
stage_proto(torpor/stored/v1/trust stored)
stage_proto(etcd/v3/etcd etcd)
stage_proto(grpc/health/v1/health health)
stage_proto(grpc/reflection/v1alpha/reflection reflection)
stage_proto(grpc/reflection/v1alpha/outline outline)

add_custom_command(
  OUTPUT ${outputs}
  COMMAND ${PROTOC} -I ${staged} -I ${protobuf_INCLUDEDIR} --c_out=${generated} ${inputs}
  DEPENDS ${inputs})
# The generated headers include one for the option's own file, which declares nothing that they use.
file(CONFIGURE OUTPUT ${generated}/protobuf-c/protobuf-c.pb-c.h CONTENT "")

set(served torpor/v1/api.proto torpor/cluster/v1/cluster.proto grpc/health/v1/health.proto
           grpc/reflection/v1alpha/reflection.proto)
add_custom_command(
  OUTPUT ${generated}/descriptors.bin
  COMMAND ${PROTOC} -I . --include_imports --include_source_info -o ${generated}/descriptors.bin ${served}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  DEPENDS ${inputs})
set_source_files_properties(descriptors.S PROPERTIES OBJECT_DEPENDS ${generated}/descriptors.bin
                                                     COMPILE_OPTIONS -Wa,-I${generated})

add_library(proto STATIC ${outputs} descriptors.S)
torpor_export_headers(proto PUBLIC .)
target_include_directories(proto SYSTEM PUBLIC ${generated})
target_link_libraries(proto PUBLIC PkgConfig::protobuf)
