# Finds CUDA for Sennit's own programs. The library itself needs nothing but its include path.

option(SENNIT_CUDA "Build the CUDA programs and tests where there is a CUDA Toolkit" ON)
option(SENNIT_NVCC "With SENNIT_CUDA, build for a GPU and not only for the emulator" ON)

if(SENNIT_CUDA AND NOT CMAKE_CROSSCOMPILING)
  find_package(CUDAToolkit 12.3 QUIET)
endif()
if(NOT CUDAToolkit_FOUND OR NOT TARGET CUDA::cublas)
  message(STATUS "Sennit: skipping all of CUDA, for want of the CUDA Toolkit")
  set(SENNIT_CUDA OFF)
  set(SENNIT_NVCC OFF)
  return()
endif()

# From CUDA 13 on, Thrust has a folder of its own.
find_path(SENNIT_THRUST thrust/version.h PATHS ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES cccl
          NO_DEFAULT_PATH REQUIRED)
set(sennit_cuda_includes ${SENNIT_THRUST} ${CUDAToolkit_INCLUDE_DIRS})
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_subdirectory(tests/cuda/emulator)
else()
  message(STATUS "Sennit: skipping the CUDA emulator, whose fibers are for x86-64")
endif()

if(NOT SENNIT_NVCC)
  return()
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 80 CACHE STRING "")
endif()
set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE} CACHE FILEPATH "")
set(CMAKE_CUDA_FLAGS_RELEASE -O2 CACHE STRING "")
set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
enable_language(CUDA)

# nvcc takes many minutes for the kernels of models and for the tests, which only a GPU can run.
file(GLOB sennit_gpu_drivers /dev/nvidiactl /dev/dxg)
if(sennit_gpu_drivers)
  set(sennit_has_gpu ON)
endif()
option(SENNIT_GPU_TESTS "Put gpu_tests and the examples' builds for a GPU in tests_and_examples"
       ${sennit_has_gpu})

add_library(sennit_cuda_program INTERFACE)
target_link_libraries(sennit_cuda_program INTERFACE sennit::sennit CUDA::cublas)
target_include_directories(sennit_cuda_program SYSTEM INTERFACE ${sennit_cuda_includes})
# CMake before 3.25.2 does not know nvcc's flag for C++20.
target_compile_options(sennit_cuda_program INTERFACE
  "$<$<COMPILE_LANGUAGE:CUDA>:-std=c++20;-Xcompiler=-Wall,-Wextra;-Xfatbin=-compress-all>"
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xptxas=-warn-spills,-warn-lmem-usage>"
  "$<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<BOOL:${SENNIT_WERROR}>>:-Werror=all-warnings;-Xptxas=-Werror>")

if(SENNIT_PRECOMPILE_MODELS)
  sennit_add_precompiled_cuda()
  target_link_libraries(sennit_precompiled_cuda PUBLIC sennit_cuda_program)
endif()
