# `cmake --install`, the files behind `find_package(braid)`, and CPack.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

get_property(headers GLOBAL PROPERTY BRAID_PUBLIC_HEADERS)
foreach(header IN LISTS headers)
  cmake_path(GET header PARENT_PATH folder)
  install(FILES ${header} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/braid/${folder})
endforeach()

# The layers are exported only because the public targets link them.
get_property(layers GLOBAL PROPERTY BRAID_LAYERS)
foreach(layer IN LISTS layers ITEMS braid_onnx_schema)
  string(REPLACE braid_ internal_ name ${layer})
  set_target_properties(${layer} PROPERTIES EXPORT_NAME ${name})
  install(TARGETS ${layer} EXPORT braid-targets)
endforeach()
get_property(public_targets GLOBAL PROPERTY BRAID_PUBLIC_TARGETS)
install(TARGETS ${public_targets} EXPORT braid-targets
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
if(TARGET braid_cli)
  install(TARGETS braid_cli)
endif()

set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/braid)
set(with_cuda OFF)
if(TARGET braid_cuda)
  set(with_cuda ON)
endif()
configure_file(cmake/braid-config.cmake.in package/braid-config.cmake @ONLY)
# What a release offers keeps working, so any later one will do.
write_basic_package_version_file(package/braid-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/package/braid-config.cmake
              ${PROJECT_BINARY_DIR}/package/braid-config-version.cmake
        DESTINATION ${config_folder})
install(EXPORT braid-targets NAMESPACE braid:: DESTINATION ${config_folder})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_VENDOR Braid)
  set(CPACK_SYSTEM_NAME ${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
  include(CPack)
endif()
