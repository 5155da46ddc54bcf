# Each fuzz_*.c is one libFuzzer target. run.sh builds them with clang. Any other build only
# compiles them, so that they keep up with the code.
option(PMWAL_FUZZ "Link the fuzzers; needs clang and -fsanitize=fuzzer-no-link" OFF)
file(GLOB targets CONFIGURE_DEPENDS fuzz_*.c)
add_compile_definitions(STAND_IN_PATH="${CMAKE_CURRENT_SOURCE_DIR}/stand_in.sh")

if(NOT PMWAL_FUZZ)
    add_library(fuzz_targets OBJECT ${targets} harness.c server_files.c)
    target_link_libraries(fuzz_targets PRIVATE test_support pmwal_daemon)
    return()
endif()

foreach(source ${targets})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source} harness.c)
    target_link_libraries(${name} PRIVATE test_support pmwal_daemon)
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
endforeach()
target_sources(fuzz_text PRIVATE server_files.c)
