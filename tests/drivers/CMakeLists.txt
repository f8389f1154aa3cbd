# Libraries that tests have the command load, in the folder $ATTNKIT_TEST_MODULES.

function(attnkit_add_test_module name)
    add_library(${name} MODULE ${ARGN})
    target_include_directories(${name} PRIVATE ..)
    target_link_libraries(${name} PRIVATE attnkit_opencl_headers ${CMAKE_DL_LIBS})
    set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
endfunction()

attnkit_add_test_module(attnkit_faulty_clblast faulty_clblast.c)
if(NOT WIN32)
    attnkit_add_test_module(attnkit_mock_icd ../amd/mock_icd.c pocl_wrapper.c)
    attnkit_add_test_module(attnkit_faulty_icd faulty_icd.c pocl_wrapper.c)
    attnkit_add_test_module(attnkit_faulty_kernel faulty_kernel.c)
    target_include_directories(attnkit_faulty_kernel PRIVATE ../../runtime/include)
    target_link_libraries(attnkit_faulty_kernel PRIVATE ${ATTNKIT_MATH_LIBRARY})
    attnkit_add_test_module(attnkit_interrupter interrupter.c)
    set_target_properties(attnkit_mock_icd attnkit_faulty_icd PROPERTIES C_VISIBILITY_PRESET hidden)
endif()
