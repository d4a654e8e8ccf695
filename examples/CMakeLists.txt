sennit_add_program(quickstart SOURCES quickstart.cpp LIBRARIES sennit::sennit)
sennit_add_program(custom_cell SOURCES custom_cell.cpp LIBRARIES sennit::sennit)

if(SENNIT_NVCC)
  sennit_add_program(cuda_conv SOURCES cuda_conv.cu LIBRARIES sennit_cuda_program)
  sennit_add_program(cuda_lstm SOURCES cuda_lstm.cu LIBRARIES sennit_cuda_program)
endif()

find_package(CLI11 QUIET)
find_package(nlohmann_json QUIET)
if(NOT CLI11_FOUND OR NOT nlohmann_json_FOUND)
  message(STATUS "Sennit: skipping the other examples, for want of CLI11 and nlohmann/json")
  return()
endif()

set(programs conv_layer stream_lstm)
if(SENNIT_PRECOMPILE_MODELS)
  list(APPEND programs run_model)
endif()
foreach(program ${programs})
  sennit_add_program(${program} SOURCES ${program}.cpp
    LIBRARIES sennit::precompiled CLI11::CLI11 nlohmann_json::nlohmann_json)
endforeach()

# A program of its own, to which run_model hands over, so that run_model never needs cuBLAS.
if(TARGET sennit::precompiled_cuda)
  sennit_add_program(run_model_cuda SOURCES run_model.cpp
    LIBRARIES sennit::precompiled_cuda CLI11::CLI11 nlohmann_json::nlohmann_json)
  target_compile_definitions(run_model_cuda PRIVATE RUN_MODEL_CUDA)
endif()

find_path(SENNIT_STB stb/stb_image.h)
if(NOT SENNIT_STB)
  message(STATUS "Sennit: skipping classify, for want of stb_image")
elseif(SENNIT_PRECOMPILE_MODELS)
  sennit_add_program(classify SOURCES classify.cpp
    LIBRARIES sennit::precompiled CLI11::CLI11 nlohmann_json::nlohmann_json)
  target_include_directories(classify SYSTEM PRIVATE ${SENNIT_STB})
endif()

find_package(ZLIB QUIET)
if(NOT ZLIB_FOUND OR NOT SENNIT_PRECOMPILE_MODELS)
  message(STATUS "Sennit: skipping the training examples, for want of zlib")
  return()
endif()

sennit_add_program(schedule_jobs SOURCES schedule_jobs.cpp
  LIBRARIES sennit::sennit ZLIB::ZLIB CLI11::CLI11 nlohmann_json::nlohmann_json)
target_include_directories(schedule_jobs PRIVATE .)

# Objects, since each example is linked once for each device.
function(sennit_add_training_objects name)
  add_library(${name} OBJECT ${ARGN})
  target_link_libraries(${name} PUBLIC sennit::precompiled ZLIB::ZLIB
                        PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
  target_include_directories(${name} PRIVATE .)
  target_compile_options(${name} PRIVATE ${sennit_strict_warnings})
endfunction()

sennit_add_training_objects(training training/fit.cpp training/program.cpp)
sennit_add_training_objects(training_cpu training/device.cpp)
if(TARGET sennit::precompiled_cuda)
  sennit_add_training_objects(training_cuda training/device.cpp)
  target_link_libraries(training_cuda PUBLIC sennit::precompiled_cuda)
  target_compile_definitions(training_cuda PRIVATE TRAIN_ON_CUDA)
endif()
foreach(program train_cnn train_speech train_translation train_video)
  sennit_add_training_objects(${program}_main ${program}.cpp)
  sennit_add_program(${program} LIBRARIES ${program}_main training training_cpu)
  if(TARGET training_cuda)
    sennit_add_program(${program}_cuda LIBRARIES ${program}_main training training_cuda)
  endif()
endforeach()

sennit_add_training_objects(launch distributed/launch.cpp)
if(MPI_CXX_FOUND)
  target_link_libraries(launch PUBLIC MPI::MPI_CXX)
  target_compile_definitions(launch PRIVATE LAUNCH_WITH_MPI)
endif()
foreach(program train_distributed train_neuron_parallel)
  sennit_add_training_objects(${program}_main ${program}.cpp)
  sennit_add_program(${program} LIBRARIES ${program}_main launch training training_cpu)
  if(TARGET training_cuda)
    sennit_add_program(${program}_cuda LIBRARIES ${program}_main launch training training_cuda)
  endif()
endforeach()
