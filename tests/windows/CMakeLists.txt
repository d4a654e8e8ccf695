# The tests of what is special on Windows. They take the library from its headers alone, and link
# none of the system's libraries for it.
sennit_add_test(windows_tests LIBRARIES sennit::sennit
                SOURCES declarations_test.cpp files_test.cpp process_test.cpp sockets_test.cpp)
target_compile_options(windows_tests PRIVATE -O0)

if(NOT SENNIT_PRECOMPILE_MODELS)
  return()
endif()

# The transports alone, and those without TLS, since MinGW comes without OpenSSL.
sennit_add_test(tcp_tests SOURCES ../distributed/tcp_test.cpp ../distributed/transport_test.cpp
                LIBRARIES sennit::precompiled)
target_compile_definitions(tcp_tests PRIVATE SENNIT_TEST_WITHOUT_TLS)
set_target_properties(tcp_tests PROPERTIES UNITY_BUILD ON)
target_compile_options(tcp_tests PRIVATE -O0)

# That these two files compile is their test.
add_library(macro_checks OBJECT macros_first.cpp macros_last.cpp)
target_link_libraries(macro_checks PRIVATE sennit::precompiled)
target_compile_options(macro_checks PRIVATE -O0 ${sennit_strict_warnings})
