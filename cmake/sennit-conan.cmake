# Conan writes its own sennit-config.cmake, which defines sennit::sennit and then includes this
# file. It adds what an installed package has besides: C++20, OpenMP and sennit::precompiled.

include("${CMAKE_CURRENT_LIST_DIR}/sennit-extras.cmake")

target_compile_features(sennit::sennit INTERFACE cxx_std_20)
sennit_link_threads(sennit::sennit)
if(NOT TARGET sennit_precompiled)
  sennit_add_precompiled("${CMAKE_CURRENT_LIST_DIR}/../src")
endif()
