# One file, since each would read the importers again.
set(sources
  attention_layer_test.cpp attention_operators_test.cpp attention_patterns_test.cpp
  attention_test.cpp branches_test.cpp caffe_test.cpp chains_test.cpp patterns_test.cpp
  control_flow_test.cpp custom_test.cpp data_shapes_test.cpp definitions_test.cpp
  every_operator_test.cpp exactness_test.cpp executor_test.cpp fusions_test.cpp import_test.cpp
  indexing_test.cpp interface_test.cpp maps_test.cpp model_files_test.cpp model_test.cpp
  number_types_test.cpp numbers_test.cpp onnx_features_test.cpp operator_test.cpp passes_test.cpp
  random_test.cpp rebinding_test.cpp recurrent_test.cpp relay_test.cpp sampling_test.cpp
  session_test.cpp signal_test.cpp transformers_test.cpp volumes_test.cpp weights_test.cpp
  address_width_test.cpp conv_patterns_test.cpp
  block_weights_test.cpp integer_operators_test.cpp precision_test.cpp quantised_groups_test.cpp)
sennit_add_test(model_tests SOURCES ${sources} LIBRARIES sennit::precompiled NEEDS bf16)
set_target_properties(model_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

foreach(program onnx_suite trained_models)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE sennit::precompiled)
  target_include_directories(${program} PRIVATE ..)
  target_compile_options(${program} PRIVATE ${sennit_test_warnings})
endforeach()
# The planner and the kernels are in the library, so these need not be optimised.
foreach(program model_tests onnx_suite)
  target_compile_options(${program} PRIVATE -O0)
endforeach()

add_test(NAME trained_models COMMAND trained_models ${PROJECT_SOURCE_DIR}/data)
set_tests_properties(trained_models PROPERTIES SKIP_RETURN_CODE 77)

# The emulator tells which operators have kernels for a GPU.
if(TARGET emulated_kernels)
  sennit_add_emulated(operators_page SOURCES operators_page.cpp LIBRARIES emulated_kernels)
  target_compile_options(operators_page PRIVATE -O0)
  add_test(NAME operators_page COMMAND sh -c "\"$0\" | diff - \"$1\"" $<TARGET_FILE:operators_page>
                                       ${PROJECT_SOURCE_DIR}/docs/operators.md)
endif()

find_path(SENNIT_ONNX_TESTS node/test_abs PATHS /usr/share/libonnx-testdata/data)
if(SENNIT_ONNX_TESTS)
  add_test(NAME onnx_suite COMMAND onnx_suite ${CMAKE_CURRENT_SOURCE_DIR}/onnx_1.12_passes.txt
           ${SENNIT_ONNX_TESTS}/node ${SENNIT_ONNX_TESTS}/pytorch-converted
           ${SENNIT_ONNX_TESTS}/pytorch-operator ${SENNIT_ONNX_TESTS}/simple)
else()
  message(STATUS "Sennit: skipping ONNX's own tests, for want of libonnx-testdata")
endif()

if(TARGET classify)
  add_test(NAME model_examples COMMAND ${PROJECT_SOURCE_DIR}/tests/examples/models.sh
           $<TARGET_FILE:run_model> $<TARGET_FILE:classify>)
endif()

find_program(SENNIT_PYTHON python3)
if(SENNIT_PYTHON AND TARGET run_model AND NOT CMAKE_CROSSCOMPILING)
  add_test(NAME emit_operators
           COMMAND ${SENNIT_PYTHON} -B ${PROJECT_SOURCE_DIR}/tests/examples/emit_operators.py
                   $<TARGET_FILE:run_model> ${CMAKE_CXX_COMPILER})
endif()
if(SENNIT_PYTHON AND TARGET generate AND NOT CMAKE_CROSSCOMPILING)
  add_test(NAME text_models
           COMMAND ${SENNIT_PYTHON} -B ${PROJECT_SOURCE_DIR}/tests/examples/text_models.py
                   $<TARGET_FILE:embed_text> $<TARGET_FILE:generate>)
endif()
if(SENNIT_PYTHON AND TARGET stream_model)
  foreach(part stand_in trained)
    add_test(NAME stream_model_${part}
             COMMAND ${SENNIT_PYTHON} -B ${PROJECT_SOURCE_DIR}/tests/examples/stream_model.py
                     $<TARGET_FILE:stream_model> ${part})
  endforeach()
  set_tests_properties(stream_model_trained PROPERTIES SKIP_RETURN_CODE 77)
endif()
