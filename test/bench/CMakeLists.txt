pkg_check_modules(FLOOR_NEEDS REQUIRED IMPORTED_TARGET libpq)
add_executable(floor floor.c)
target_include_directories(floor PRIVATE ${CMAKE_SOURCE_DIR}/lib)
target_link_libraries(floor PRIVATE PkgConfig::FLOOR_NEEDS)

add_executable(delay delay.c)
target_include_directories(delay PRIVATE ${CMAKE_SOURCE_DIR}/lib)
