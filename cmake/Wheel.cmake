# What a Python wheel adds to Install.cmake. pip installs no system package, so the small libraries
# that Python itself does not need go along too, each under the name that is asked for at run time.
if(WIN32)
    # A package keeps its DLLs in bin/, beside the lib/ of their import libraries.
    set(folders "${ATTNKIT_CJSON_LIBRARY}" "${ATTNKIT_XXHASH_LIBRARY}" "${ATTNKIT_ZIP_LIBRARY}"
                "${ATTNKIT_ZLIB_LIBRARY}")
    list(TRANSFORM folders REPLACE "/[^/]+/[^/]+$" "/bin")
    install(CODE "set(BINARIES \"$<TARGET_FILE:attnkit>\" \"$<TARGET_FILE:attnkit_command>\")
                  set(FOLDERS \"${folders};${deps_prefix}/bin\")
                  set(DESTINATION \"\${CMAKE_INSTALL_PREFIX}/${CMAKE_INSTALL_BINDIR}\")
                  include(\"${CMAKE_CURRENT_LIST_DIR}/CarryDlls.cmake\")")
endif()
if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
    return()
endif()

function(attnkit_carry library package)
    file(REAL_PATH "${library}" file)
    if(NOT file MATCHES "([^/]+\\.so\\.[0-9]+)[0-9.]*$")
        return() # it is static
    endif()
    install(FILES "${file}" DESTINATION "${CMAKE_INSTALL_LIBDIR}/attnkit" RENAME "${CMAKE_MATCH_1}")
    install(FILES "/usr/share/doc/${package}/copyright" OPTIONAL
            DESTINATION "${CMAKE_INSTALL_DOCDIR}/licences/${package}")
endfunction()

attnkit_carry("${ATTNKIT_CJSON_LIBRARY}" libcjson1)
attnkit_carry("${ATTNKIT_XXHASH_LIBRARY}" libxxhash0)
attnkit_carry("${ATTNKIT_ZIP_LIBRARY}" libzip4)
set_target_properties(attnkit PROPERTIES INSTALL_RPATH "$ORIGIN/attnkit")
set_property(TARGET attnkit_command APPEND PROPERTY INSTALL_RPATH "$ORIGIN/${to_library}/attnkit")
