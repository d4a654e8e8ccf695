find_package(benchmark QUIET)
find_package(CLI11 QUIET)
find_package(nlohmann_json QUIET)
if(NOT benchmark_FOUND OR NOT CLI11_FOUND OR NOT nlohmann_json_FOUND)
  message(STATUS "Sennit: skipping the benchmarks, for want of Google Benchmark, CLI11 and "
                 "nlohmann/json (scripts/install-peers)")
  return()
endif()

sennit_add_program(conv
  SOURCES conv/main.cpp conv/layers.cpp conv/contest.cpp conv/report.cpp support/machine.cpp
  LIBRARIES sennit::precompiled benchmark::benchmark CLI11::CLI11 nlohmann_json::nlohmann_json)
sennit_add_program(subnormals SOURCES core/subnormals.cpp
  LIBRARIES sennit::precompiled benchmark::benchmark)
sennit_add_program(peak SOURCES core/peak.cpp support/machine.cpp
  LIBRARIES sennit::sennit benchmark::benchmark)
target_include_directories(peak PRIVATE .)
target_include_directories(conv PRIVATE . ../tests)
sennit_add_program(outliers SOURCES conv/outliers.cpp conv/layers.cpp LIBRARIES sennit::precompiled)
target_include_directories(outliers PRIVATE . ../tests)

if(SENNIT_CUDA)
  add_subdirectory(cuda)
endif()

set(SENNIT_PEERS ${PROJECT_SOURCE_DIR}/build/peers CACHE PATH "Where the peers are installed")

sennit_add_program(rnn
  SOURCES rnn/main.cpp rnn/python_peers.cpp rnn/report.cpp rnn/sennit.cpp rnn/suites.cpp
          support/machine.cpp support/peer_process.cpp
  LIBRARIES sennit::precompiled benchmark::benchmark CLI11::CLI11 nlohmann_json::nlohmann_json)
target_include_directories(rnn PRIVATE . ../tests)
target_compile_definitions(rnn PRIVATE SENNIT_BENCH_PYTHON="${SENNIT_PEERS}-python/bin/python"
                           SENNIT_BENCH_PEERS_SCRIPT="${CMAKE_CURRENT_SOURCE_DIR}/rnn/peers.py")
# The reference is the tests' own, and indexes with signed sizes.
set_source_files_properties(rnn/suites.cpp PROPERTIES COMPILE_OPTIONS -Wno-sign-conversion)

if(SENNIT_PRECOMPILE_MODELS)
  sennit_add_program(executors SOURCES executors/main.cpp executors/replay.cpp support/peer_process.cpp
    LIBRARIES sennit::precompiled CLI11::CLI11 nlohmann_json::nlohmann_json)
  target_include_directories(executors PRIVATE . ../tests)
  target_compile_definitions(executors PRIVATE SENNIT_BENCH_PYTHON="${SENNIT_PEERS}-python/bin/python"
                             SENNIT_BENCH_PEERS_SCRIPT="${CMAKE_CURRENT_SOURCE_DIR}/executors/peer.py")
  if(CMAKE_SYSTEM_NAME STREQUAL Linux)
    sennit_add_program(shapes SOURCES models/shapes.cpp LIBRARIES sennit::precompiled CLI11::CLI11)
    target_include_directories(shapes PRIVATE . ../tests)
  endif()
  sennit_add_program(train_step SOURCES train/step.cpp LIBRARIES sennit::precompiled CLI11::CLI11)
  target_include_directories(train_step PRIVATE . ../tests ../examples)
  sennit_add_program(train_gates SOURCES train/gates.cpp LIBRARIES sennit::precompiled CLI11::CLI11)
  target_include_directories(train_gates PRIVATE . ../tests)
  sennit_add_program(scaling SOURCES distributed/scaling.cpp LIBRARIES sennit::sennit CLI11::CLI11)
  target_include_directories(scaling PRIVATE .)
  sennit_add_program(solvers SOURCES partition/main.cpp LIBRARIES sennit::precompiled CLI11::CLI11)
  target_include_directories(solvers PRIVATE . ../examples)
endif()

# Adds `source` to the benchmark `target`, and defines `macro`, if the peer is in SENNIT_PEERS.
# Nowhere else is searched: a system's copy may be old, or use other threads, and flatter us.
function(sennit_add_peer target library header source macro)
  find_library(${macro}_LIBRARY ${library} PATHS ${SENNIT_PEERS}/lib NO_DEFAULT_PATH)
  if(NOT ${macro}_LIBRARY OR NOT EXISTS ${SENNIT_PEERS}/include/${header})
    message(STATUS "Sennit: skipping the peer ${library} in ${target} (scripts/install-peers)")
    return()
  endif()
  target_sources(${target} PRIVATE ${source})
  target_compile_definitions(${target} PRIVATE ${macro})
  target_include_directories(${target} SYSTEM PRIVATE ${SENNIT_PEERS}/include)
  # The peers bring newer C++ and OpenMP runtimes than the compiler's, and the whole program uses
  # those, so that every contender runs on the same threads.
  target_link_libraries(${target} PRIVATE -L${SENNIT_PEERS}/lib -l${library})
  target_link_options(${target} PRIVATE LINKER:--allow-shlib-undefined
                      LINKER:-rpath,${SENNIT_PEERS}/lib)
endfunction()

if(SENNIT_USE_OPENMP)
  sennit_add_peer(conv dnnl oneapi/dnnl/dnnl.hpp conv/onednn.cpp SENNIT_BENCH_ONEDNN)
  sennit_add_peer(rnn dnnl oneapi/dnnl/dnnl.hpp rnn/onednn.cpp SENNIT_BENCH_ONEDNN)
  sennit_add_peer(conv openblas cblas.h conv/blas.cpp SENNIT_BENCH_BLAS)
  if(SENNIT_PRECOMPILE_MODELS AND SENNIT_BENCH_BLAS_LIBRARY)
    sennit_add_program(paper_network SOURCES conv/paper_network.cpp
      LIBRARIES sennit::precompiled CLI11::CLI11)
    target_include_directories(paper_network PRIVATE . ../tests)
    sennit_add_peer(paper_network openblas cblas.h conv/blas.cpp SENNIT_BENCH_BLAS)
  endif()
endif()
