# Installs the files that depend on the prefix, which "cmake --install --prefix" may choose late.

get_filename_component(prefix "${CMAKE_INSTALL_PREFIX}/." ABSOLUTE)

function(install_located from to)
  file(READ "${source}/${from}" text)
  string(REGEX REPLACE "/usr/(bin|share)/pmwal" "${prefix}/\\1/pmwal" text "${text}")
  string(REPLACE "/etc/pmwal" "${config_dir}" text "${text}")
  get_filename_component(directory "${to}" DIRECTORY)
  get_filename_component(name "${to}" NAME)
  # This sets the modes and enters the file in the manifest. The text then takes its place.
  file(INSTALL "${source}/${from}" DESTINATION "${directory}" RENAME "${name}"
       FILE_PERMISSIONS OWNER_READ OWNER_WRITE GROUP_READ WORLD_READ)
  file(WRITE "$ENV{DESTDIR}${to}" "${text}")
  set(CMAKE_INSTALL_MANIFEST_FILES "${CMAKE_INSTALL_MANIFEST_FILES}" PARENT_SCOPE)
endfunction()

install_located(systemd/pmwal.service "${prefix}/lib/systemd/system/pmwal.service")
install_located(systemd/pmwal@.service "${prefix}/lib/systemd/system/pmwal@.service")
foreach(unit pmwal-rehearse.service pmwal-rehearse@.service pmwal-rehearse.timer
             pmwal-rehearse@.timer)
  install_located(systemd/${unit} "${prefix}/lib/systemd/system/${unit}")
endforeach()
install_located(systemd/pmwal.tmpfiles "${prefix}/lib/tmpfiles.d/pmwal.conf")

# An operator's file is never replaced, and a private prefix leaves /etc alone.
if(prefix MATCHES "^/usr(/local)?$" AND NOT EXISTS "$ENV{DESTDIR}${config_dir}/pmwal.conf")
  install_located(conf/pmwal.conf "${config_dir}/pmwal.conf")
endif()
