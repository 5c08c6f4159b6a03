#pragma once

#include <string>

namespace braid::cuda {

/// A library that is opened on first use, so that a machine without it lacks only what needs it.
/// It is never closed.
class SharedLibrary {
 public:
  /// Looks where the system's loader does, and then in the toolkit that Braid was built with.
  explicit SharedLibrary(const std::string& file_name);

  [[nodiscard]] bool is_available() const { return handle_ != nullptr; }

  /// Throws RunError if the library or the symbol is missing.
  [[nodiscard]] void* symbol(const char* name) const;

 private:
  void* handle_ = nullptr;
  std::string problem_;
};

const SharedLibrary& driver_library();

}  // namespace braid::cuda

#define BRAID_QUOTE(name) #name

/// The function `name`, which a header declares, from `library`. It is looked up once. The name is
/// expanded first, because headers map many to a versioned symbol.
#define BRAID_SYMBOL(library, name)                                               \
  ([] {                                                                           \
    static const auto function =                                                  \
        reinterpret_cast<decltype(&(name))>((library).symbol(BRAID_QUOTE(name))); \
    return function;                                                              \
  }())

#define BRAID_DRIVER(name) BRAID_SYMBOL(::braid::cuda::driver_library(), name)
