cmake_minimum_required(VERSION 3.21)

file(STRINGS include/sennit/core/version.hpp sennit_version REGEX "^#define SENNIT_VERSION_")
list(TRANSFORM sennit_version REPLACE "^.* " "")
list(JOIN sennit_version "." sennit_version)

project(sennit VERSION ${sennit_version} LANGUAGES CXX
        DESCRIPTION "A header-only C++20 library that runs and trains neural networks")

include(GNUInstallDirs)
include(cmake/sennit-extras.cmake)

add_library(sennit INTERFACE)
add_library(sennit::sennit ALIAS sennit)
target_compile_features(sennit INTERFACE cxx_std_20)
target_include_directories(sennit INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
sennit_link_threads(sennit)
sennit_add_precompiled(${PROJECT_SOURCE_DIR}/src)

option(SENNIT_INSTALL "Add Sennit's install rules" ${PROJECT_IS_TOP_LEVEL})
if(SENNIT_INSTALL)
  include(cmake/install.cmake)
endif()

if(PROJECT_IS_TOP_LEVEL)
  include(cmake/programs.cmake)
  include(cmake/cuda.cmake)
  add_subdirectory(examples)
  add_subdirectory(bench)
  option(BUILD_TESTING "Build the tests" ON)
  if(BUILD_TESTING)
    enable_testing()
    add_subdirectory(tests)
    add_custom_target(tests_and_examples)
    sennit_depend_on_folders(tests_and_examples examples tests)
  endif()
endif()
