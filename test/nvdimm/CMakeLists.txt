# The real program, but for what it asks of libpmem2. integration/test_devices.py runs it.
add_executable(pmwal_on_fake_nvdimm fake_nvdimm.c ${CMAKE_SOURCE_DIR}/daemon/cli/main.c)
target_link_libraries(pmwal_on_fake_nvdimm PRIVATE pmwal_daemon)
target_link_options(pmwal_on_fake_nvdimm PRIVATE -Wl,--wrap=pmem_map_file,--wrap=pmem_unmap)

# The same for a disk's reads and writes. integration/test_bad_sectors.py runs it.
add_executable(pmwal_on_bad_sectors bad_sectors.c ${CMAKE_SOURCE_DIR}/daemon/cli/main.c)
target_link_libraries(pmwal_on_bad_sectors PRIVATE pmwal_daemon)
target_link_options(pmwal_on_bad_sectors PRIVATE -Wl,--wrap=pread64,--wrap=pwrite64)

# And for a disk that hangs. integration/test_watchdog.py runs it.
add_executable(pmwal_on_hung_disk hung_disk.c ${CMAKE_SOURCE_DIR}/daemon/cli/main.c)
target_link_libraries(pmwal_on_hung_disk PRIVATE pmwal_daemon)
target_link_options(pmwal_on_hung_disk PRIVATE -Wl,--wrap=pwrite64)
