#include <braid/cuda/cards.h>
#include <braid/cuda/compiler.h>
#include <braid/cuda/embedded_sources.h>
#include <braid/cuda/runtime/owner.h>
#include <braid/cuda/runtime/shared_library.h>
#include <braid/ir/digest.h>
#include <braid/ir/require.h>

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <malloc.h>
#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <vector>

namespace braid::cuda {
namespace {

const SharedLibrary& nvrtc_library() {
  static const SharedLibrary library(fmt::format("libnvrtc.so.{}", CUDART_VERSION / 1000));
  return library;
}

#define BRAID_NVRTC(name) BRAID_SYMBOL(nvrtc_library(), name)

void check(nvrtcResult status) {
  if (status != NVRTC_SUCCESS)
    fail<RunError>("NVRTC failed: {}", BRAID_NVRTC(nvrtcGetErrorString)(status));
}

std::string nvrtc_version() {
  int major = 0;
  int minor = 0;
  check(BRAID_NVRTC(nvrtcVersion)(&major, &minor));
  return fmt::format("{}.{}", major, minor);
}

/// NVRTC opens this library by name, and release 13.0 does not look in its own folder.
void load_builtins() {
  static const SharedLibrary builtins([] {
    Dl_info nvrtc{};
    dladdr(reinterpret_cast<void*>(BRAID_NVRTC(nvrtcVersion)), &nvrtc);
    return std::filesystem::weakly_canonical(nvrtc.dli_fname)
        .replace_filename("libnvrtc-builtins.so." + nvrtc_version());
  }());
}

nvrtcResult destroy_program(nvrtcProgram program) {
  return BRAID_NVRTC(nvrtcDestroyProgram)(&program);
}

Owner<nvrtcProgram, destroy_program> create_program(const std::string& source) {
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const EmbeddedSource& header : embedded_sources()) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  nvrtcProgram program = nullptr;
  check(BRAID_NVRTC(nvrtcCreateProgram)(&program, source.c_str(), "kernel.cu",
                                        static_cast<int>(names.size()), texts.data(),
                                        names.data()));
  return Owner<nvrtcProgram, destroy_program>(program);
}

template <class GetSize, class Get>
std::string fetch(nvrtcProgram program, GetSize get_size, Get get) {
  std::size_t size = 0;
  check(get_size(program, &size));
  std::string result(size, '\0');
  check(get(program, result.data()));
  return result;
}

}  // namespace

int target_for(int architecture) {
  int count = 0;
  check(BRAID_NVRTC(nvrtcGetNumSupportedArchs)(&count));
  std::vector<int> known(count);
  check(BRAID_NVRTC(nvrtcGetSupportedArchs)(known.data()));
  if (architecture < known.front()) {
    fail<RunError>("the GPU has compute capability {}, and NVRTC {} needs {} or later",
                   capability_of(architecture), nvrtc_version(), capability_of(known.front()));
  }
  return *(std::ranges::upper_bound(known, architecture) - 1);
}

Compiler::Compiler(int architecture, DiskCache cache, Code code) : cache_(std::move(cache)) {
  const int target = target_for(architecture);
  gives_ptx_ = code == Code::Portable || target != architecture;
  // Warp groups need the target that is for compute capability 9.0 alone.
  target_ = gives_ptx_ ? fmt::format("--gpu-architecture=compute_{}", target)
                       : fmt::format("--gpu-architecture=sm_{}{}", target, target == 90 ? "a" : "");
  load_builtins();
  std::string headers;
  for (const EmbeddedSource& header : embedded_sources()) headers += header.text;
  identity_ = fmt::format("NVRTC {} {} {}\n", nvrtc_version(), target_, digest(headers));
}

std::string Compiler::compile(const std::string& source) const {
  const std::string key = identity_ + source;
  if (std::optional<std::string> code = cache_.find(key)) return std::move(*code);

  auto program = create_program(source);
  const std::array options = {target_.c_str(), "--std=c++20",
                              "--device-as-default-execution-space"};
  const nvrtcResult status =
      BRAID_NVRTC(nvrtcCompileProgram)(program.get(), options.size(), options.data());
  if (status != NVRTC_SUCCESS) {
    const std::string log =
        fetch(program.get(), BRAID_NVRTC(nvrtcGetProgramLogSize), BRAID_NVRTC(nvrtcGetProgramLog));
    if (status != NVRTC_ERROR_COMPILATION) fail<RunError>("NVRTC failed: {}", log.c_str());
    fail<RunError>("NVRTC could not compile this kernel:\n{}\n{}", source, log.c_str());
  }
  std::string code =
      gives_ptx_ ? fetch(program.get(), BRAID_NVRTC(nvrtcGetPTXSize), BRAID_NVRTC(nvrtcGetPTX))
                 : fetch(program.get(), BRAID_NVRTC(nvrtcGetCUBINSize), BRAID_NVRTC(nvrtcGetCUBIN));
  cache_.store(key, code);
  // NVRTC has freed about 10 MB, which the C library would keep for each thread that has compiled.
  program.reset();
  malloc_trim(0);
  return code;
}

}  // namespace braid::cuda
