# What `cmake --install` and CPack deliver. Every path in it is relative, so the prefix can be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/attnkit")
if(APPLE)
    set(origin "@loader_path")
else()
    set(origin "$ORIGIN")
endif()

install(TARGETS attnkit EXPORT attnkit INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(TARGETS attnkit_static)
add_dependencies(attnkit attnkit_static) # so that whatever builds one can install both
install(DIRECTORY runtime/include/attnkit TYPE INCLUDE FILES_MATCHING PATTERN "*.h")
install(DIRECTORY docs host/examples TYPE DOC)
install(FILES README.md CHANGELOG.md TYPE DOC)
if(ATTNKIT_BUILD_COMMAND)
    file(RELATIVE_PATH to_library "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
    set_property(TARGET attnkit_command APPEND PROPERTY INSTALL_RPATH "${origin}/${to_library}")
    install(TARGETS attnkit_command)
endif()
if(SKBUILD) # a wheel, whose installer gives the script its Python
    install(PROGRAMS scripts/peer_benchmark.py DESTINATION "${SKBUILD_SCRIPTS_DIR}"
            RENAME attnkit-peer-benchmark)
endif()

install(EXPORT attnkit NAMESPACE attnkit:: FILE attnkit-targets.cmake DESTINATION "${package_dir}")
file(RELATIVE_PATH to_headers "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
get_target_property(static_name attnkit_static OUTPUT_NAME)
set(static_file "${CMAKE_STATIC_LIBRARY_PREFIX}${static_name}${CMAKE_STATIC_LIBRARY_SUFFIX}")
configure_package_config_file(cmake/attnkit-config.cmake.in attnkit-config.cmake
                              INSTALL_DESTINATION "${package_dir}" NO_SET_AND_CHECK_MACRO)
write_basic_package_version_file(attnkit-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES "${PROJECT_BINARY_DIR}/attnkit-config.cmake" cmake/attnkit-ggml.cmake
              "${PROJECT_BINARY_DIR}/attnkit-config-version.cmake" DESTINATION "${package_dir}")
# The adapter is source, because it is compiled against the application's own ggml.
install(DIRECTORY host/ggml DESTINATION "${package_dir}")

configure_file(cmake/attnkit.pc.in attnkit.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/attnkit.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")

# Installs the licence texts of a conda package, which conda keeps beside the prefix, not in it.
function(attnkit_install_conda_licences prefix name)
    file(GLOB record "${prefix}/conda-meta/${name}-[0-9]*.json")
    if(record)
        file(READ "${record}" record)
        string(JSON unpacked ERROR_VARIABLE ignored GET "${record}" extracted_package_dir)
    endif()
    if(IS_DIRECTORY "${unpacked}/info/licenses")
        install(DIRECTORY "${unpacked}/info/licenses/"
                DESTINATION "${CMAKE_INSTALL_DOCDIR}/licences/${name}")
    else()
        install(CODE "message(WARNING \"${name} is installed without its licence text, \"
                                      \"which is no longer in conda's package cache\")")
    endif()
endfunction()

# A glslang from conda goes along, in a folder that only our library searches. The C++ runtime does
# not: it would hide the system's from the drivers, which may need a newer one.
if(deps_prefix)
    file(REAL_PATH "${deps_prefix}" conda BASE_DIRECTORY "${PROJECT_SOURCE_DIR}")
    set(suffix "${CMAKE_SHARED_LIBRARY_SUFFIX}")
    file(GLOB carried "${conda}/lib/libglslang*" "${conda}/lib/libSPIRV.*"
         "${conda}/lib/libSPIRV-Tools${suffix}*" "${conda}/lib/libSPIRV-Tools-opt${suffix}*")
    install(FILES ${carried} DESTINATION "${CMAKE_INSTALL_LIBDIR}/attnkit")
    set_property(TARGET attnkit APPEND PROPERTY INSTALL_RPATH "${origin}/attnkit")
    attnkit_install_conda_licences("${conda}" glslang)
    attnkit_install_conda_licences("${conda}" spirv-tools)
endif()

if(PROJECT_IS_TOP_LEVEL)
    if(WIN32)
        set(CPACK_GENERATOR ZIP)
    else()
        set(CPACK_GENERATOR TGZ)
    endif()
    string(TOLOWER "attnkit-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR}"
           CPACK_PACKAGE_FILE_NAME)
    set(CPACK_STRIP_FILES ON)
    include(CPack)
endif()
