# scripts/fuzz builds it with the preset of its name.
add_executable(fuzz EXCLUDE_FROM_ALL main.cpp files.cpp messages.cpp models.cpp onnx_seeds.cpp
                                     operators.cpp stored.cpp)
target_link_libraries(fuzz PRIVATE sennit::precompiled Catch2::Catch2)
target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
target_include_directories(fuzz PRIVATE ..)
target_compile_options(fuzz PRIVATE ${sennit_test_warnings})
target_compile_definitions(fuzz PRIVATE SENNIT_TEST_SOURCE_DIR="${PROJECT_SOURCE_DIR}/tests")
