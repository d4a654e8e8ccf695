#pragma once

#ifdef _WIN32

#include <sennit/os/windows/kernel32.hpp>

namespace sennit::detail::os {

/// A library of Windows other than kernel32.dll. It is loaded at run time, so that a program needs
/// no flag for the linker, and only from the system's own folder. It is never unloaded.
class SystemLibrary {
 public:
  explicit SystemLibrary(const wchar_t* name)
      : handle_(win32::load_library(name, nullptr, win32::load_library_search_system32)) {}

  /// Returns the function of this name, or null if it or the library is missing.
  template <class Function>
  [[nodiscard]] Function* find(const char* name) {
    void* address = handle_ != nullptr ? win32::get_proc_address(handle_, name) : nullptr;
    if (address == nullptr) is_complete_ = false;
    return reinterpret_cast<Function*>(address);
  }

  /// True if every function that was looked for has been found.
  [[nodiscard]] bool is_complete() const { return is_complete_; }

 private:
  win32::Handle handle_;
  bool is_complete_ = true;
};

/// A function of a `SystemLibrary`, which may be called only if that library is complete.
template <class Function>
class SystemFunction;

template <class Result, class... Parameters>
class SystemFunction<Result(Parameters...)> {
 public:
  SystemFunction(SystemLibrary& library, const char* name)
      : function_(library.find<Result(Parameters...)>(name)) {}

  Result operator()(Parameters... arguments) const { return function_(arguments...); }

 private:
  Result (*function_)(Parameters...);
};

}  // namespace sennit::detail::os

#endif
