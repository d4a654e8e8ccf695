# The scheduler reaches across fibers' stacks, so it is never sanitised.
add_library(emulator STATIC EXCLUDE_FROM_ALL blas.cpp device.cpp grid.cpp
            streams.cpp warp.cpp)
target_compile_options(emulator PRIVATE -O3 -fno-sanitize=all -U_GLIBCXX_ASSERTIONS
                       ${sennit_test_warnings})
target_link_libraries(emulator PUBLIC sennit::sennit)
target_include_directories(emulator PUBLIC ../..)
target_include_directories(emulator BEFORE PUBLIC include)
target_include_directories(emulator SYSTEM PUBLIC ${sennit_cuda_includes})
target_compile_definitions(emulator PUBLIC SENNIT_EMULATED THRUST_DEVICE_SYSTEM=THRUST_DEVICE_SYSTEM_CPP)
# Kernels read one buffer as several types. ThreadSanitizer misses an inlined memcpy.
target_compile_options(emulator INTERFACE -fno-strict-aliasing -fno-builtin-memcpy -fno-builtin-memset)

# Thrust dispatches on references to null.
target_compile_options(emulator INTERFACE -fno-sanitize=null)

if(SENNIT_PRECOMPILE_MODELS)
  file(CONFIGURE OUTPUT kernels.cpp CONTENT "#include \"${PROJECT_SOURCE_DIR}/src/precompiled_cuda.cu\"\n")
  add_library(emulated_kernels STATIC EXCLUDE_FROM_ALL ${CMAKE_CURRENT_BINARY_DIR}/kernels.cpp)
  target_link_libraries(emulated_kernels PUBLIC emulator sennit::precompiled)
  target_compile_definitions(emulated_kernels PUBLIC SENNIT_PRECOMPILED_CUDA)
  target_compile_options(emulated_kernels PRIVATE ${sennit_test_warnings})
endif()

# The same settings, for scripts that call the compiler themselves.
list(TRANSFORM sennit_cuda_includes PREPEND "-isystem " OUTPUT_VARIABLE system_includes)
list(JOIN system_includes " " system_includes)
file(GENERATE OUTPUT flags.txt CONTENT "-std=c++20 -I${CMAKE_CURRENT_SOURCE_DIR}/include \
-I${PROJECT_SOURCE_DIR}/tests ${system_includes} \
-D$<JOIN:$<TARGET_PROPERTY:emulator,INTERFACE_COMPILE_DEFINITIONS>, -D> \
-fno-strict-aliasing -fno-builtin-memcpy -fno-builtin-memset\n")

# A program for the emulator, which is built as a test is. Its .cu files are compiled as C++.
function(sennit_add_emulated name)
  cmake_parse_arguments(PARSE_ARGV 1 program "" "" "SOURCES;LIBRARIES")
  add_executable(${name})
  foreach(source ${program_SOURCES})
    if(source MATCHES "([^/]*)\\.cu$")
      set(wrapper ${CMAKE_CURRENT_BINARY_DIR}/emulated_${CMAKE_MATCH_1}.cpp)
      cmake_path(ABSOLUTE_PATH source NORMALIZE)
      file(CONFIGURE OUTPUT ${wrapper} CONTENT "#include \"${source}\"\n")
      set(source ${wrapper})
    endif()
    target_sources(${name} PRIVATE ${source})
  endforeach()
  target_link_libraries(${name} PRIVATE emulator ${program_LIBRARIES})
  target_compile_options(${name} PRIVATE ${sennit_test_warnings})
endfunction()
