#include <braid/cuda/runtime/shared_library.h>
#include <braid/ir/require.h>

#include <dlfcn.h>

namespace braid::cuda {

SharedLibrary::SharedLibrary(const std::string& file_name)
    : handle_(dlopen(file_name.c_str(), RTLD_LAZY)) {
  if (handle_ != nullptr) return;
  problem_ = dlerror();
  handle_ = dlopen((BRAID_TOOLKIT_LIBRARY_DIR "/" + file_name).c_str(), RTLD_LAZY);
}

void* SharedLibrary::symbol(const char* name) const {
  if (handle_ == nullptr) {
    fail<RunError>(
        "{}; install the Python package's extra [cuda], or add its folder to LD_LIBRARY_PATH",
        problem_);
  }
  void* address = dlsym(handle_, name);
  if (address == nullptr) fail<RunError>("{}; the library is too old", dlerror());
  return address;
}

const SharedLibrary& driver_library() {
  static const SharedLibrary library("libcuda.so.1");
  return library;
}

}  // namespace braid::cuda
