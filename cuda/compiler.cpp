#include <braid/cuda/compiler.h>
#include <braid/cuda/embedded_sources.h>
#include <braid/cuda/runtime/owner.h>
#include <braid/cuda/runtime/shared_library.h>
#include <braid/ir/digest.h>
#include <braid/ir/require.h>

#include <cuda_runtime_api.h>
#include <malloc.h>
#include <nvrtc.h>

#include <array>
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

// Warp groups need the target that is for compute capability 9.0 alone.
Compiler::Compiler(int architecture, DiskCache cache)
    : target_(
          fmt::format("--gpu-architecture=sm_{}{}", architecture, architecture == 90 ? "a" : "")),
      cache_(std::move(cache)) {
  int major = 0;
  int minor = 0;
  check(BRAID_NVRTC(nvrtcVersion)(&major, &minor));
  std::string headers;
  for (const EmbeddedSource& header : embedded_sources()) headers += header.text;
  identity_ = fmt::format("NVRTC {}.{} {} {}\n", major, minor, target_, digest(headers));
}

std::string Compiler::compile(const std::string& source) const {
  const std::string key = identity_ + source;
  if (std::optional<std::string> cubin = cache_.find(key)) return std::move(*cubin);

  auto program = create_program(source);
  const std::array options = {target_.c_str(), "--std=c++20",
                              "--device-as-default-execution-space"};
  if (BRAID_NVRTC(nvrtcCompileProgram)(program.get(), options.size(), options.data()) !=
      NVRTC_SUCCESS) {
    const std::string log =
        fetch(program.get(), BRAID_NVRTC(nvrtcGetProgramLogSize), BRAID_NVRTC(nvrtcGetProgramLog));
    fail<RunError>("NVRTC could not compile this kernel:\n{}\n{}", source, log.c_str());
  }
  std::string cubin =
      fetch(program.get(), BRAID_NVRTC(nvrtcGetCUBINSize), BRAID_NVRTC(nvrtcGetCUBIN));
  cache_.store(key, cubin);
  // NVRTC has freed about 10 MB, which the C library would keep for each thread that has compiled.
  program.reset();
  malloc_trim(0);
  return cubin;
}

}  // namespace braid::cuda
