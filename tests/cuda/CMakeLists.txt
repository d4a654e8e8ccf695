# Writes a file that includes the tests NAME_test.cpp, so that their kernels are compiled once.
function(sennit_join_tests file)
  list(TRANSFORM ARGN REPLACE "(.+)" "#include \"cuda/\\1_test.cpp\"\n" OUTPUT_VARIABLE lines)
  list(JOIN lines "" text)
  if(file MATCHES "\\.cu$")
    # nvcc's generated code comes after this, and must still compile.
    string(APPEND text "using namespace sennit;\n")
  endif()
  file(CONFIGURE OUTPUT ${file} CONTENT "${text}")
endfunction()
set(conv_tests conv conv_variants)
set(rnn_tests engine rnn_variants rnn_tensors behaviour)

# The tests of models and of training have no kernel to optimise.
set(model_tests ${CMAKE_CURRENT_BINARY_DIR}/model_tests.cpp)
sennit_join_tests(${model_tests} model train distributed queue)
set_source_files_properties(${model_tests} PROPERTIES COMPILE_OPTIONS -O0)

# The tests, for a GPU.
if(SENNIT_NVCC)
  set(unity ${CMAKE_CURRENT_BINARY_DIR})
  sennit_join_tests(conv_tests.cu ${conv_tests})
  sennit_join_tests(rnn_tests.cu ${rnn_tests})
  sennit_add_test(gpu_tests SOURCES ${unity}/rnn_tests.cu ${unity}/conv_tests.cu skip.cpp
                  LIBRARIES sennit::precompiled sennit_cuda_program)
  if(SENNIT_PRECOMPILE_MODELS)
    target_sources(gpu_tests PRIVATE ${model_tests})
    target_include_directories(gpu_tests PRIVATE ${PROJECT_SOURCE_DIR}/examples)
    target_link_libraries(gpu_tests PRIVATE sennit::precompiled_cuda)
  endif()
  add_custom_target(gpu_programs DEPENDS gpu_tests cuda_conv cuda_lstm)
  foreach(program gpu train_video_cuda train_neuron_parallel_cuda)
    if(TARGET ${program})
      add_dependencies(gpu_programs ${program})
    endif()
  endforeach()
  set_tests_properties(gpu_tests PROPERTIES SKIP_RETURN_CODE 77)
  if(NOT SENNIT_GPU_TESTS)
    set_tests_properties(gpu_tests PROPERTIES DISABLED ON)
  endif()
  if(NOT SENNIT_GPU_TESTS AND CUDAToolkit_VERSION VERSION_GREATER_EQUAL 13)
    add_test(NAME nvcc_front_end
             COMMAND ${CMAKE_CUDA_COMPILER} -std=c++20 -ptx -fdevice-syntax-only -Werror=all-warnings
                     -DSENNIT_PRECOMPILED -DSENNIT_PRECOMPILED_CUDA -I${PROJECT_SOURCE_DIR}/include
                     ${PROJECT_SOURCE_DIR}/src/precompiled_cuda.cu -o front_end.ptx)
  endif()
  foreach(example cuda_conv cuda_lstm)
    add_test(NAME ${example} COMMAND ${PROJECT_SOURCE_DIR}/tests/examples/cuda_example.sh
                                     $<TARGET_FILE:${example}>)
    set_tests_properties(${example} PROPERTIES SKIP_RETURN_CODE 77)
  endforeach()
endif()

find_program(SENNIT_PYTHON python3)
if(SENNIT_PYTHON)
  add_test(NAME gpu_check COMMAND ${SENNIT_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/gpu_check_test.py)
endif()

if(NOT TARGET emulator)
  return()
endif()

set(sources ${conv_tests} ${rnn_tests} device)
list(TRANSFORM sources APPEND _test.cpp)
list(FILTER sources INCLUDE REGEX "${SENNIT_TEST_FILES}")
if(sources)
  sennit_add_test(emulated_tests SOURCES ${sources} LIBRARIES emulator sennit::precompiled)
  set_target_properties(emulated_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endif()

if(SENNIT_PRECOMPILE_MODELS)
  sennit_add_test(emulated_model_tests SOURCES ${model_tests} LIBRARIES emulated_kernels)
  target_include_directories(emulated_model_tests PRIVATE ${PROJECT_SOURCE_DIR}/examples)
endif()

find_path(SENNIT_CUTE cute/tensor.hpp HINTS ${PROJECT_SOURCE_DIR}/build/cuda-tools/include)
if(SENNIT_CUTE)
  add_executable(cute_layouts EXCLUDE_FROM_ALL emulator/cute_layouts.cpp)
  target_compile_features(cute_layouts PRIVATE cxx_std_20)
  target_include_directories(cute_layouts PRIVATE ..)
  target_include_directories(cute_layouts SYSTEM PRIVATE ${sennit_cuda_includes} ${SENNIT_CUTE})
endif()

foreach(example cuda_conv cuda_lstm)
  sennit_add_emulated(emulated_${example} SOURCES ../../examples/${example}.cu)
  add_test(NAME emulated_${example} COMMAND emulated_${example})
endforeach()
