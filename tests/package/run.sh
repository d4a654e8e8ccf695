#!/usr/bin/env bash
# Builds and runs the quickstart as a user would, outside the checkout.
# Usage: run.sh script|include|find_package|fetch_content|pkg_config|conan|template [--with-model]
# With --with-model it also builds the quickstart's model program, which takes much longer.
set -euo pipefail
route=$1
with_model=OFF
[[ ${2:-} != --with-model ]] || with_model=ON
root=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

mkdir sennit user
cp -r "$root"/{CMakeLists.txt,LICENSE,conanfile.py,bench,cmake,examples,include,scripts,src,tests} sennit
cp "$root"/tests/package/{CMakeLists.txt,conanfile.txt} user
cp "$root"/examples/{quickstart.cpp,quickstart_model.cpp,standard_output.hpp,data/fashion.onnx} user

check_layer() { "$1" | grep 'on 2 workers'; }
check_model() { "$1" user/fashion.onnx | grep 'trousers, with a probability of 100%'; }

# with_compiler FLAG...
with_compiler() {
  "${CXX:-g++}" -std=c++20 -O2 -fopenmp user/quickstart.cpp "$@" -o quickstart
  check_layer ./quickstart
  [[ $with_model == ON ]] || return 0
  "${CXX:-g++}" -std=c++20 user/quickstart_model.cpp "$@" -o quickstart_model
  check_model ./quickstart_model
}

# with_cmake [CMAKE ARGUMENT]...
with_cmake() {
  cmake -S user -B build -DSENNIT_PRECOMPILE_MODELS=OFF -DWITH_MODEL=$with_model "$@"
  cmake --build build --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-2}"
  check_layer build/header_only
  check_layer build/precompiled
  [[ $with_model == OFF ]] || check_model build/model
}

# No build comes before the install, and the package has to survive a move.
install_and_move() {
  cmake -S sennit -B sennit-build -DBUILD_TESTING=OFF
  cmake --install sennit-build --prefix "$work/installed"
  rm -rf sennit sennit-build
  mv installed moved
}

case $route in
  script)
    sennit/scripts/quickstart | tee output
    grep -q 'on 2 workers' output
    grep -q 'T-shirt, with a probability' output
    ;;
  include) with_compiler -pthread -Isennit/include ;;
  find_package)
    # This route also checks the precompiled operators, whose sources the install must bring.
    install_and_move
    with_cmake -DCMAKE_PREFIX_PATH="$work/moved" -DSENNIT_PRECOMPILE_MODELS=$with_model
    ;;
  fetch_content)
    git -C sennit init --quiet --initial-branch=main
    git -C sennit add .
    git -C sennit -c user.name=test -c user.email=test@example.invalid commit --quiet -m snapshot
    with_cmake -DURL="file://$work/sennit"
    ctest --test-dir build --show-only | grep 'Total Tests: 0'
    ;;
  pkg_config)
    install_and_move
    export PKG_CONFIG_PATH=$work/moved/share/pkgconfig
    pkg-config --atleast-version=0.2 sennit
    read -ra flags < <(pkg-config --cflags --libs sennit)
    with_compiler "${flags[@]}"
    ;;
  conan)
    export CONAN_HOME=$work/conan
    conan profile detect
    conan create sennit --no-remote
    rm -rf sennit
    # A debug build compiles soonest.
    conan install user --output-folder build --no-remote -s build_type=Debug
    with_cmake --toolchain "$work/build/conan_toolchain.cmake" -DCMAKE_BUILD_TYPE=Debug
    ;;
  template)
    # A copy of a template, with the CMakeLists.txt that the manual gives for it.
    install_and_move
    cp "$root/examples/forecast.cpp" user
    # shellcheck disable=SC2016 # the backticks are the fences of a code block
    sed -n '/^```cmake/,/^```$/{/^```/!p}' "$root/docs/templates.md" >user/CMakeLists.txt
    cmake -S user -B build -DCMAKE_PREFIX_PATH="$work/moved"
    cmake --build build --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-2}"
    build/forecast --help | grep -e --horizon
    ;;
  *) exit 2 ;;
esac
