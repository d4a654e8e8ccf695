# How Sennit's own examples, benchmarks and tests are built. A subproject includes none of this.

option(SENNIT_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_EXTENSIONS OFF)
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

find_program(SENNIT_CCACHE ccache)
if(SENNIT_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${SENNIT_CCACHE})
  set_target_properties(sennit_precompiled PROPERTIES CXX_COMPILER_LAUNCHER ${SENNIT_CCACHE})
elseif(NOT SENNIT_CCACHE)
  message(STATUS "Sennit: skipping the compiler cache, for want of ccache")
endif()

# Users compile the headers under their own warnings, so source meets the strict set.
set(sennit_test_warnings -Wall -Wextra $<$<BOOL:${SENNIT_WERROR}>:-Werror>)
file(STRINGS ${PROJECT_SOURCE_DIR}/cmake/strict-warnings.txt sennit_strict_warnings)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS cmake/strict-warnings.txt)
list(APPEND sennit_strict_warnings ${sennit_test_warnings})
target_compile_options(sennit_precompiled PRIVATE ${sennit_strict_warnings})

# Sanitised, these take several times as long to optimise as their tests take to run.
option(SENNIT_OPTIMISE_MODELS "Optimise the precompiled planner, operators and gradients" ON)
if(NOT SENNIT_OPTIMISE_MODELS)
  set_source_files_properties(src/precompiled_model.cpp src/precompiled_train.cpp PROPERTIES
                              COMPILE_OPTIONS -O0)
endif()

function(sennit_add_program name)
  cmake_parse_arguments(PARSE_ARGV 1 program "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${program_SOURCES})
  target_link_libraries(${name} PRIVATE ${program_LIBRARIES})
  target_compile_options(${name} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${sennit_strict_warnings}>")
endfunction()

set(MPI_CXX_SKIP_MPICXX ON)
if(NOT CMAKE_CROSSCOMPILING)
  find_package(MPI QUIET COMPONENTS CXX)
endif()
if(NOT MPI_CXX_FOUND)
  message(STATUS "Sennit: skipping the transport for mpirun, for want of MPI")
endif()

# libcsv, with which the examples read tables, has no CMake package.
find_path(SENNIT_CSV_INCLUDE csv.h)
find_library(SENNIT_CSV_LIBRARY csv)
if(SENNIT_CSV_INCLUDE AND SENNIT_CSV_LIBRARY)
  add_library(sennit_libcsv UNKNOWN IMPORTED)
  set_target_properties(sennit_libcsv PROPERTIES IMPORTED_LOCATION ${SENNIT_CSV_LIBRARY}
                        INTERFACE_INCLUDE_DIRECTORIES ${SENNIT_CSV_INCLUDE})
endif()

# Makes a target depend on each target of these folders and their subfolders that is built by default.
function(sennit_depend_on_folders name)
  foreach(folder ${ARGN})
    get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
    foreach(target ${targets})
      get_target_property(is_excluded ${target} EXCLUDE_FROM_ALL)
      if(NOT is_excluded AND (SENNIT_GPU_TESTS OR NOT target MATCHES "^gpu_tests$|_cuda$"))
        add_dependencies(${name} ${target})
      endif()
    endforeach()
    get_directory_property(subfolders DIRECTORY ${folder} SUBDIRECTORIES)
    sennit_depend_on_folders(${name} ${subfolders})
  endforeach()
endfunction()
