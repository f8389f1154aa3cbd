# What a Python wheel adds to Install.cmake. pip installs no system package, so the small libraries
# that Python itself does not need go along too, each under the name that is asked for at run time.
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
