cmake_minimum_required(VERSION 3.25)
project(torpor VERSION 0.1.0 LANGUAGES C ASM)

option(TORPOR_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(TORPOR_FUZZ "Link the targets in fuzz/ with libFuzzer; needs clang and TORPOR_SANITIZE" OFF)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

add_compile_definitions(_GNU_SOURCE TORPOR_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Werror -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes -Wvla
                    -Wno-unused-parameter -Wno-missing-field-initializers -fstack-protector-strong
                    -fstack-clash-protection)
add_link_options(LINKER:--as-needed LINKER:-z,relro,-z,now)

include(CTest)
include(cmake/Libraries.cmake)
include(cmake/Modules.cmake)

foreach(component proto common snapshot ebpf bridge scheduler nodeagent cli examples deploy)
  add_subdirectory(${component})
endforeach()
add_subdirectory(fuzz fuzz-targets) # build/fuzz is a build of its own.
