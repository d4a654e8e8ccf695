find_package(Catch2 QUIET)
if(NOT Catch2_FOUND)
  message(STATUS "Sennit: skipping the tests, for want of Catch2 (scripts/test installs it)")
  return()
endif()

if(Catch2_VERSION VERSION_GREATER_EQUAL 3)
  add_library(catch_main INTERFACE)
  target_link_libraries(catch_main INTERFACE Catch2::Catch2WithMain)
else()
  add_library(catch_main OBJECT support/main.cpp)
  target_link_libraries(catch_main PUBLIC Catch2::Catch2)
  target_compile_features(catch_main PUBLIC cxx_std_20)
  target_compile_options(catch_main PRIVATE -O0 -fno-sanitize=undefined)
endif()

# The tests tagged [needs-X], for each X under NEEDS, run apart: see support/skip.hpp.
function(sennit_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "" "SOURCES;LIBRARIES;NEEDS")
  add_executable(${name} ${test_SOURCES})
  target_link_libraries(${name} PRIVATE catch_main ${test_LIBRARIES})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_options(${name} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${sennit_test_warnings}>")
  set(others "")
  foreach(need ${test_NEEDS})
    string(APPEND others "~[needs-${need}]")
    add_test(NAME ${name}_${need} COMMAND ${name} "[needs-${need}]")
    set_tests_properties(${name}_${need} PROPERTIES SKIP_REGULAR_EXPRESSION "Skipped: this machine")
  endforeach()
  add_test(NAME ${name} COMMAND ${name} ${others})
  set_tests_properties(${name} PROPERTIES TIMEOUT 3000)
endfunction()

set(unit_test_sources
  conv/depth_first_test.cpp conv/filter_gradient_test.cpp
  conv/edge_case_test.cpp conv/outlier_test.cpp conv/plan_test.cpp conv/precision_test.cpp
  conv/property_test.cpp conv/quantised_test.cpp conv/refusal_test.cpp
  core/data_type_test.cpp core/half_test.cpp core/team_test.cpp core/view_test.cpp
  gemm/dense_test.cpp gemm/precision_test.cpp host/guest_test.cpp
  io/file_format_test.cpp io/layout_test.cpp io/npy_test.cpp io/replace_file_test.cpp
  io/safetensors_test.cpp io/table_test.cpp io/time_series_test.cpp
  core/address_width_test.cpp io/real_numbers_test.cpp
  core/tensor_test.cpp io/error_code_test.cpp io/wav_test.cpp math/functions_test.cpp
  rnn/behaviour_test.cpp rnn/cell_test.cpp rnn/d_lstm_test.cpp rnn/engine_test.cpp
  rnn/refusal_test.cpp rnn/torch_test.cpp simd/isa_test.cpp)
set(SENNIT_TEST_FILES "." CACHE STRING "A regular expression for the files to build into unit_tests")
if(WIN32)
  list(REMOVE_ITEM unit_test_sources io/replace_file_test.cpp) # windows/files_test.cpp stands for it
  add_subdirectory(windows)
endif()
list(FILTER unit_test_sources INCLUDE REGEX "${SENNIT_TEST_FILES}")
sennit_add_test(unit_tests SOURCES ${unit_test_sources} LIBRARIES sennit::precompiled NEEDS bf16 amx)
# Several files as one, which then share their headers and their layers' code.
set_target_properties(unit_tests PROPERTIES UNITY_BUILD ON)
target_compile_definitions(unit_tests PRIVATE SENNIT_TEST_SOURCE_DIR="${CMAKE_CURRENT_SOURCE_DIR}")

if(SENNIT_CUDA)
  add_subdirectory(cuda)
endif()

if(SENNIT_PRECOMPILE_MODELS)
  add_subdirectory(model)
  add_subdirectory(train)
  add_subdirectory(distributed)
  add_subdirectory(partition)
  add_executable(surface surface/main.cpp)
  target_link_libraries(surface PRIVATE sennit::precompiled)
  target_include_directories(surface PRIVATE .)
  target_compile_options(surface PRIVATE -O0 ${sennit_test_warnings})
  if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    add_subdirectory(fuzz)
  endif()
endif()

# The rest replace the allocator, count threads or start compilers, and so need a plain native build.
if(CMAKE_CROSSCOMPILING OR "${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_RELEASE}" MATCHES "-fsanitize"
   OR NOT CMAKE_SYSTEM_NAME STREQUAL Linux)
  return()
endif()

if(SENNIT_PRECOMPILE_MODELS)
  sennit_add_test(process_tests SOURCES host/allocation_test.cpp host/fork_test.cpp
                  LIBRARIES sennit::precompiled ${CMAKE_DL_LIBS} NEEDS seccomp)
endif()

sennit_add_test(fast_math_test SOURCES rnn/cell_test.cpp LIBRARIES sennit::precompiled)
target_compile_options(fast_math_test PRIVATE -Ofast)

# With default visibility, GCC's unique symbols keep any C++ plug-in from being unloaded.
add_library(plugin MODULE host/plugin.cpp)
target_link_libraries(plugin PRIVATE sennit::sennit)
set_target_properties(plugin PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_compile_options(plugin PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>)
target_link_options(plugin PRIVATE LINKER:--as-needed)
sennit_add_test(plugin_test SOURCES host/plugin_test.cpp LIBRARIES ${CMAKE_DL_LIBS})
target_compile_definitions(plugin_test PRIVATE SENNIT_TEST_PLUGIN="$<TARGET_FILE:plugin>")
add_dependencies(plugin_test plugin)

file(STRINGS /proc/cpuinfo has_avx2 REGEX "^flags.* fma .* avx2 " LIMIT_COUNT 1)
if(has_avx2)
  sennit_add_test(mixed_flags_test SOURCES host/mixed_flags_avx2.cpp host/mixed_flags_test.cpp
                  LIBRARIES sennit::sennit)
  set_source_files_properties(host/mixed_flags_avx2.cpp PROPERTIES
    COMPILE_OPTIONS "-mavx2;-mfma;-O2")
endif()

add_test(NAME quickstart COMMAND quickstart)
add_test(NAME custom_cell COMMAND custom_cell)
add_test(NAME full_disk
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/examples/full_disk.sh $<TARGET_FILE_DIR:quickstart>)
if(TARGET compose)
  add_test(NAME compose COMMAND compose)
endif()
if(TARGET conv_layer)
  add_test(NAME stream_lstm
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/examples/stream_lstm.sh $<TARGET_FILE:stream_lstm>)
  foreach(script conv_layer trained_layers)
    add_test(NAME ${script}
             COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/examples/${script}.sh $<TARGET_FILE:conv_layer>)
    set_tests_properties(${script} PROPERTIES SKIP_RETURN_CODE 77)
  endforeach()
endif()

find_program(SENNIT_PYTHON python3)
if(SENNIT_PYTHON)
  add_test(NAME get_data COMMAND ${SENNIT_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/examples/get_data.py)
endif()

foreach(route include find_package fetch_content)
  add_test(NAME package_${route} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package/run.sh ${route})
  set_tests_properties(package_${route} PROPERTIES ENVIRONMENT CXX=${CMAKE_CXX_COMPILER})
endforeach()
