# The C tests, which ctest runs, and the programs that the integration tests drive.
find_package(PkgConfig REQUIRED)
pkg_check_modules(CMOCKA IMPORTED_TARGET cmocka)
if(NOT CMOCKA_FOUND)
    message(STATUS "cmocka is missing, so the tests are not built")
    return()
endif()

# Each unit/test_*.c is one program. The other files there are shared by all of them.
file(GLOB unit_tests CONFIGURE_DEPENDS unit/test_*.c)
file(GLOB unit_support CONFIGURE_DEPENDS unit/*.c)
list(REMOVE_ITEM unit_support ${unit_tests})

add_library(test_support STATIC ${unit_support})
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(test_support PUBLIC pmwal_lib PkgConfig::CMOCKA)

foreach(source ${unit_tests})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE pmwal_daemon test_support)
    add_test(NAME ${name} COMMAND ${name})
endforeach()

add_executable(check_wal integration/check_wal.c)
target_link_libraries(check_wal PRIVATE pmwal_lib)

# The suites that have a build of their own.
file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite ${suites})
    get_filename_component(directory ${suite} DIRECTORY)
    add_subdirectory(${directory})
endforeach()
