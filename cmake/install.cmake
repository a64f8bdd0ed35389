# The `runtime` component is the library with all that it loads; `development` adds what
# find_package(roost) needs.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# Some systems have dependencies only as shared libraries, which a machine that Roost is copied to
# may lack. An old-style RPATH also serves the libraries that those load in turn.
install(CODE "
  set(LIBRARY \"$<TARGET_FILE:roost>\")
  set(BUNDLE \"${CMAKE_INSTALL_LIBDIR}/roost.libs\")
  cmake_path(ABSOLUTE_PATH BUNDLE BASE_DIRECTORY \"\${CMAKE_INSTALL_PREFIX}\")
  include(\"${CMAKE_CURRENT_LIST_DIR}/bundle_libraries.cmake\")" COMPONENT runtime)
target_link_options(roost PRIVATE LINKER:--disable-new-dtags)
set_target_properties(roost PROPERTIES INSTALL_RPATH $ORIGIN/roost.libs)

install(TARGETS roost EXPORT roost LIBRARY COMPONENT runtime
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/roost TYPE INCLUDE COMPONENT development)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/roost)
write_basic_package_version_file(roost-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/roost-config-version.cmake DESTINATION ${package_folder}
        COMPONENT development)
install(EXPORT roost NAMESPACE roost:: FILE roost-config.cmake DESTINATION ${package_folder}
        COMPONENT development)
# The build folder is a package too, so that modules for several Pythons can share one library.
export(EXPORT roost NAMESPACE roost:: FILE roost-config.cmake)
