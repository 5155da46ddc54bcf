# The manual, and what "cmake --install" installs.

file(GLOB manual_sources CONFIGURE_DEPENDS ${CMAKE_SOURCE_DIR}/tools/manual/*.c)
add_executable(pmwal-manual ${manual_sources})
target_link_libraries(pmwal-manual PRIVATE pmwal_daemon)

set(pages ${CMAKE_CURRENT_BINARY_DIR})
add_custom_command(
  OUTPUT ${pages}/pmwal.1 ${pages}/pmwal.conf.5 ${pages}/pmwal.bash
  COMMAND pmwal-manual installed ${pages}
  DEPENDS pmwal-manual
  VERBATIM)
add_custom_target(pages DEPENDS ${pages}/pmwal.1)
# Building the program alone is enough to install.
add_dependencies(pmwal pages)

add_custom_target(manual COMMAND pmwal-manual committed ${CMAKE_SOURCE_DIR} VERBATIM)
add_test(NAME reference_pages_match_the_tables COMMAND pmwal-manual compare ${CMAKE_SOURCE_DIR})

set(source ${CMAKE_SOURCE_DIR})
install(PROGRAMS $<TARGET_FILE:pmwal> DESTINATION bin)
install(FILES ${pages}/pmwal.1 DESTINATION share/man/man1)
install(FILES ${pages}/pmwal.conf.5 DESTINATION share/man/man5)
install(FILES ${pages}/pmwal.bash DESTINATION share/bash-completion/completions RENAME pmwal)
install(DIRECTORY ${source}/docs/ DESTINATION share/doc/pmwal FILES_MATCHING PATTERN *.md PATTERN *.svg)
install(FILES ${source}/conf/pmwal.conf ${source}/conf/primary.conf ${source}/conf/alerts.yml
              ${source}/conf/dashboard.json ${source}/conf/patroni.yml DESTINATION share/pmwal)
install(FILES ${source}/systemd/pmwal-ready.target DESTINATION lib/systemd/system)
install(FILES ${source}/systemd/postgresql-after-pmwal.conf
        DESTINATION lib/systemd/system/postgresql@.service.d RENAME pmwal.conf)
install(FILES ${source}/systemd/pmwal.sysusers DESTINATION lib/sysusers.d RENAME pmwal.conf)
install(CODE "set(source \"${source}\")\nset(config_dir \"${PMWAL_CONFIG_DIR}\")")
install(SCRIPT install-located.cmake)
