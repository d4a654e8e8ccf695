# The parts of the package that depend on the user's compiler. They are worked out in the user's
# project, whether it builds Sennit from source or finds it installed.

option(SENNIT_USE_OPENMP "Link sennit::sennit to OpenMP where the compiler has it" ON)

function(sennit_link_threads target)
  find_package(Threads REQUIRED)
  set(libraries Threads::Threads)
  if(SENNIT_USE_OPENMP)
    find_package(OpenMP QUIET COMPONENTS CXX)
    if(OpenMP_CXX_FOUND)
      list(APPEND libraries OpenMP::OpenMP_CXX)
    else()
      message(STATUS "Sennit: no OpenMP, so sennit::OpenMp has one worker; ThreadPool has many")
    endif()
  endif()
  set_property(TARGET ${target} APPEND PROPERTY INTERFACE_LINK_LIBRARIES
               "$<BUILD_INTERFACE:${libraries}>")
endfunction()

option(SENNIT_PRECOMPILE_MODELS "Give sennit::precompiled what models and training need" ON)

# It is built only if something links it.
function(sennit_add_precompiled folder)
  add_library(sennit_precompiled STATIC EXCLUDE_FROM_ALL ${folder}/precompiled.cpp)
  if(SENNIT_PRECOMPILE_MODELS)
    target_sources(sennit_precompiled PRIVATE ${folder}/precompiled_model.cpp
                   ${folder}/precompiled_train.cpp)
  endif()
  add_library(sennit::precompiled ALIAS sennit_precompiled)
  target_link_libraries(sennit_precompiled PUBLIC sennit::sennit)
  target_compile_definitions(sennit_precompiled PUBLIC SENNIT_PRECOMPILED)
  set_target_properties(sennit_precompiled PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD OFF)
  set_property(GLOBAL PROPERTY SENNIT_SOURCE_FOLDER ${folder})
endfunction()

# Adds sennit::precompiled_cuda, the kernels of cuda::Model. The language CUDA must be enabled, and
# the CUDA Toolkit found.
function(sennit_add_precompiled_cuda)
  get_property(folder GLOBAL PROPERTY SENNIT_SOURCE_FOLDER)
  add_library(sennit_precompiled_cuda STATIC EXCLUDE_FROM_ALL ${folder}/precompiled_cuda.cu)
  add_library(sennit::precompiled_cuda ALIAS sennit_precompiled_cuda)
  target_link_libraries(sennit_precompiled_cuda PUBLIC sennit::precompiled CUDA::cublas CUDA::cudart_static)
  target_compile_definitions(sennit_precompiled_cuda PUBLIC SENNIT_PRECOMPILED_CUDA)
  # CMake before 3.25.2 does not know nvcc's flag for C++20.
  target_compile_options(sennit_precompiled_cuda PRIVATE -std=c++20)
endfunction()
