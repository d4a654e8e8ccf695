find_package(ZLIB QUIET)
set(sources constants_test.cpp data_test.cpp files_test.cpp fine_tuning_test.cpp finite_test.cpp fit_test.cpp
            gate_test.cpp gradient_test.cpp
            graph_hash_test.cpp long_sums_test.cpp loss_test.cpp merged_test.cpp quantised_export_test.cpp trainer_test.cpp)
if(ZLIB_FOUND)
  list(APPEND sources examples_test.cpp)
endif()
sennit_add_test(train_tests SOURCES ${sources} LIBRARIES sennit::precompiled $<TARGET_NAME_IF_EXISTS:ZLIB::ZLIB>)
target_include_directories(train_tests PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_compile_definitions(train_tests PRIVATE SENNIT_TEST_SOURCE_DIR="${PROJECT_SOURCE_DIR}/tests")
# One file, since each would read the headers again. The kernels are in the library.
set_target_properties(train_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(train_tests PRIVATE -O0)

if(TARGET train_video)
  add_test(NAME train_examples COMMAND ${PROJECT_SOURCE_DIR}/tests/examples/training.sh $<TARGET_FILE:train_cnn>)
  set_tests_properties(train_examples PROPERTIES SKIP_RETURN_CODE 77)
  find_program(SENNIT_PYTHON python3)
  if(SENNIT_PYTHON)
    add_test(NAME stored_models COMMAND ${SENNIT_PYTHON} -B ${PROJECT_SOURCE_DIR}/tests/examples/stored_models.py $<TARGET_FILE:train_cnn>)
  endif()
endif()

find_program(SENNIT_PYTHON python3)
if(SENNIT_PYTHON AND TARGET finetune AND TARGET forecast)
  add_test(NAME templates COMMAND ${SENNIT_PYTHON} -B ${PROJECT_SOURCE_DIR}/tests/examples/templates.py $<TARGET_FILE:finetune>)
endif()
