// A program that includes <windows.h> after Sennit, and gets none of its names before that.

#include "every_header.hpp"

#if defined(min) || defined(max) || defined(near) || defined(far) || defined(ERROR) || \
    defined(CreateFile) || defined(interface) || defined(WINAPI) || defined(INVALID_SOCKET)
#error "Sennit has brought in a macro of Windows."
#endif

#include <winsock2.h>
//
#include <windows.h>

DWORD own_process() { return GetCurrentProcessId(); }
