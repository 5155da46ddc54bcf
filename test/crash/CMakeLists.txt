# lib/ runs unchanged on a simulated machine: the linker replaces its calls to libc and libpmem.
set(stand_ins file_calls.c memory_calls.c)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${stand_ins})
add_library(simulator OBJECT ${stand_ins} arena.c events.c inode.c ledger.c machine.c openings.c
                             primary.c receiver.c runs.c shell.c story.c tails.c trace.c
                             ${CMAKE_SOURCE_DIR}/daemon/walreceiver/store_actions.c)
target_include_directories(simulator PRIVATE ${CMAKE_SOURCE_DIR}/daemon)
target_link_libraries(simulator PUBLIC test_support)
# The compiler's own copy of a page is slower than libc's.
target_compile_options(simulator PRIVATE -fno-builtin)
# Fixed addresses, so that addr2line can read a printed stack.
target_link_options(simulator PUBLIC -no-pie)
foreach(source ${stand_ins})
    file(STRINGS ${source} definitions REGEX "^STAND_IN")
    foreach(definition ${definitions})
        string(REGEX REPLACE "^[^,]*, ([a-z0-9_]+).*" "\\1" name "${definition}")
        target_link_options(simulator PUBLIC LINKER:--wrap=${name})
    endforeach()
endforeach()

foreach(program power_cuts faults)
    add_executable(${program} ${program}.c)
    target_link_libraries(${program} PRIVATE simulator)
    add_test(NAME ${program} COMMAND ${program})
endforeach()
# A million cuts take an hour.
set_tests_properties(power_cuts PROPERTIES TIMEOUT 1000000)
