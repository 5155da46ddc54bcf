set(PMWAL_CONFIG_DIR /etc/pmwal CACHE PATH "Where the settings files are")

pkg_check_modules(DAEMON_NEEDS REQUIRED IMPORTED_TARGET
                  libpq libprotobuf-c libsystemd jansson libmicrohttpd openssl numa yaml-0.1)
# libev ships no pkg-config file.
find_library(LIBEV ev REQUIRED)
# Only its tar code is used. The shared library would load libxml2 and ICU into every archive-get.
find_library(LIBARCHIVE NAMES libarchive.a archive REQUIRED)
find_program(PROTOC_C protoc-c REQUIRED)

file(GLOB_RECURSE daemon_sources CONFIGURE_DEPENDS *.c)
list(REMOVE_ITEM daemon_sources ${CMAKE_CURRENT_SOURCE_DIR}/cli/main.c)

set(generated ${CMAKE_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
file(GLOB protocols CONFIGURE_DEPENDS ${CMAKE_SOURCE_DIR}/proto/*.proto)
foreach(protocol ${protocols})
  get_filename_component(stem ${protocol} NAME_WE)
  add_custom_command(
    OUTPUT ${generated}/${stem}.pb-c.c ${generated}/${stem}.pb-c.h
    COMMAND ${PROTOC_C} --proto_path=${CMAKE_SOURCE_DIR}/proto --c_out=${generated} ${protocol}
    DEPENDS ${protocol}
    VERBATIM)
  list(APPEND daemon_sources ${generated}/${stem}.pb-c.c ${generated}/${stem}.pb-c.h)
endforeach()

# All but main(), so that tests and fuzzers can link it.
add_library(pmwal_daemon STATIC ${daemon_sources})
target_include_directories(pmwal_daemon PUBLIC . ${generated})
target_link_libraries(pmwal_daemon PUBLIC pmwal_lib PkgConfig::DAEMON_NEEDS ${LIBEV} ${LIBARCHIVE} m)
target_compile_definitions(pmwal_daemon PUBLIC PMWAL_VERSION="${PROJECT_VERSION}"
                           PMWAL_CONFIG_DIR="${PMWAL_CONFIG_DIR}")
# Rows of a table name only the fields that they need.
target_compile_options(pmwal_daemon PUBLIC -Wno-missing-field-initializers)

add_executable(pmwal cli/main.c)
target_link_libraries(pmwal PRIVATE pmwal_daemon)
set_target_properties(pmwal PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
