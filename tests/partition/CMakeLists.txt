sennit_add_test(partition_tests SOURCES cost_test.cpp files_test.cpp layers_test.cpp solver_test.cpp
                tiles_test.cpp LIBRARIES sennit::precompiled)
target_compile_definitions(partition_tests PRIVATE SENNIT_TEST_SOURCE_DIR="${PROJECT_SOURCE_DIR}/tests")
# One file, since each would read the headers again.
set_target_properties(partition_tests PROPERTIES UNITY_BUILD ON)
target_compile_options(partition_tests PRIVATE -Og)

execute_process(COMMAND localedef -i de_DE -f ISO-8859-1 ${CMAKE_CURRENT_BINARY_DIR}/de_DE
                RESULT_VARIABLE failure OUTPUT_QUIET ERROR_QUIET)
if(failure)
  message(STATUS "Sennit: skipping the test of decimal commas, for want of the locales' sources")
else()
  target_sources(partition_tests PRIVATE ../host/locale_test.cpp)
  target_compile_definitions(partition_tests PRIVATE SENNIT_TEST_LOCALES="${CMAKE_CURRENT_BINARY_DIR}")
endif()

if(TARGET partition)
  add_test(NAME partition_example
           COMMAND ${PROJECT_SOURCE_DIR}/tests/examples/partition.sh $<TARGET_FILE:partition>)
  set_tests_properties(partition_example PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
endif()
find_program(SENNIT_PYTHON python3)
if(TARGET partition_server AND SENNIT_PYTHON)
  add_test(NAME partition_server COMMAND ${SENNIT_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/server_test.py)
  set_tests_properties(partition_server PROPERTIES TIMEOUT 600
                       ENVIRONMENT PARTITION_SERVER=$<TARGET_FILE:partition_server>)
endif()
