sennit_add_program(quickstart SOURCES quickstart.cpp LIBRARIES sennit::sennit)

find_package(CLI11 QUIET)
find_package(nlohmann_json QUIET)
if(NOT CLI11_FOUND OR NOT nlohmann_json_FOUND)
  message(STATUS "Sennit: skipping conv_layer, for want of CLI11 and nlohmann/json")
  return()
endif()

sennit_add_program(conv_layer SOURCES conv_layer.cpp
  LIBRARIES sennit::precompiled CLI11::CLI11 nlohmann_json::nlohmann_json)
