cmake_minimum_required(VERSION 3.18)
project(pmwal VERSION 1.0.0 LANGUAGES C)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  # Assertions stay on: they guard the order of positions, and cost nothing that shows.
  add_compile_options(-O2 -g)
endif()

option(PMWAL_WERROR "Treat compiler warnings as errors" OFF)
set(PMWAL_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")

add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64)
add_compile_options(-Wall -Wextra -Wshadow -Wformat=2 -Wno-format-nonliteral -Wmissing-prototypes
                    -fstack-protector-strong)
if(PMWAL_WERROR)
  add_compile_options(-Werror)
endif()
if(PMWAL_SANITIZE)
  add_compile_options(-fsanitize=${PMWAL_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${PMWAL_SANITIZE})
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(LIB_NEEDS REQUIRED IMPORTED_TARGET libpmem libpmem2 libisal libzstd liblz4 zlib)

file(GLOB_RECURSE lib_sources CONFIGURE_DEPENDS lib/*.c)
add_library(pmwal_lib STATIC ${lib_sources})
target_include_directories(pmwal_lib PUBLIC lib)
target_link_libraries(pmwal_lib PUBLIC PkgConfig::LIB_NEEDS Threads::Threads)

if(EXISTS ${CMAKE_SOURCE_DIR}/daemon/CMakeLists.txt)
  add_subdirectory(daemon)
endif()
if(EXISTS ${CMAKE_SOURCE_DIR}/test/CMakeLists.txt)
  enable_testing()
  add_subdirectory(test)
endif()
add_subdirectory(packaging)
