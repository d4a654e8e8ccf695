# The Python module is a project of its own, which `pip install ./examples/python` builds.

cmake_minimum_required(VERSION 3.21)
project(sennit_python LANGUAGES CXX)

# Sennit is measured at this level, and CMake's own choice of -O3 takes longer to compile.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

# The module uses ThreadPool, so that it brings no OpenMP runtime to clash with another package's.
set(SENNIT_USE_OPENMP OFF CACHE BOOL "")
add_subdirectory(../.. library)

# This is sennit::precompiled without training, which the module does not use.
add_library(inference OBJECT ../../src/precompiled_model.cpp ../../src/precompiled.cpp)
target_link_libraries(inference PUBLIC sennit::sennit)
target_compile_definitions(inference PUBLIC SENNIT_PRECOMPILED)
set_target_properties(inference PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)

# NOMINSIZE leaves out -Os, since the linker may take this file's copy of any inline function.
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS module.cpp)
target_link_libraries(_core PRIVATE inference)

nanobind_add_stub(stub MODULE _core OUTPUT _core.pyi PYTHON_PATH $<TARGET_FILE_DIR:_core>
                  PATTERN_FILE ${PROJECT_SOURCE_DIR}/stub_prefix.txt DEPENDS _core)

install(TARGETS _core LIBRARY DESTINATION sennit)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/_core.pyi DESTINATION sennit)
install(FILES ../../LICENSE DESTINATION ${SKBUILD_METADATA_DIR}/licenses)
