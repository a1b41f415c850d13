# Every installed file finds the others by a relative path, so the prefix can be moved.
include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/Allfold)

install(TARGETS allfold allfold_static allfold_compiler EXPORT AllfoldTargets)
install(TARGETS allfold_tool EXPORT AllfoldTargets)
install(FILES include/allfold.h include/allfold_compiler.h TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)

install(EXPORT AllfoldTargets NAMESPACE Allfold:: DESTINATION ${package_dir})
write_basic_package_version_file(AllfoldConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/AllfoldConfig.cmake cmake/AllfoldKernels.cmake
              ${PROJECT_BINARY_DIR}/AllfoldConfigVersion.cmake
        DESTINATION ${package_dir})

cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_INCLUDEDIR BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}
           OUTPUT_VARIABLE libdir_to_includedir)
configure_file(cmake/allfold.pc.in allfold.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/allfold.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
