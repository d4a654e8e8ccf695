# A CMake toolchain file: builds Windows programs on Debian 12, with Clang and MinGW's libraries.

set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR AMD64)
set(CMAKE_CXX_COMPILER clang++-16)
set(CMAKE_CXX_COMPILER_TARGET x86_64-w64-mingw32)

# Clang does not find libstdc++ in a folder whose name has more than a version. GCC built that
# library with emulated thread-local storage, which std::future shares with it.
set(mingw /usr/lib/gcc/x86_64-w64-mingw32/12-posix)
set(CMAKE_CXX_FLAGS_INIT "-isystem ${mingw}/include/c++ \
-isystem ${mingw}/include/c++/x86_64-w64-mingw32 -femulated-tls")
set(CMAKE_EXE_LINKER_FLAGS_INIT "-fuse-ld=lld-16 -L${mingw} -pthread")

# Linux's own headers and libraries must not be found.
set(CMAKE_FIND_ROOT_PATH /usr/x86_64-w64-mingw32)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
