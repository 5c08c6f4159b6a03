#pragma once

// The ways to run a matmul or a conv.

#include <braid/cuda/kernels/common/generated.h>
#include <braid/cuda/kernels/tiled/tiling.h>
#include <braid/cuda/lowering.h>

#include <vector>

struct cudnnContext;

namespace braid::cuda {

/// Braid's own tensor-core kernel, in the tilings that look best, best first. Empty if it cannot
/// take the instruction.
[[nodiscard]] std::vector<Candidate> tiled_candidates(const Lowering& lowering);

/// Whether the kernel that the tensor memory accelerator feeds can take it.
[[nodiscard]] bool can_pipeline(const Card& card, const Instruction& product);

/// The kernel for a few rows, which can also normalise them and gate its result. It needs weights
/// that lie along the sum.
[[nodiscard]] bool suits_matvec(const Card& card, const Instruction& matmul);
[[nodiscard]] std::vector<Candidate> matvec_candidates(const Lowering& lowering);

[[nodiscard]] Factors factors_of(const Lowering& lowering);
[[nodiscard]] bool can_tile(const Lowering& lowering);

/// Whether one of Braid's own fast kernels applies.
[[nodiscard]] bool takes_layout(const Lowering& lowering);

/// As scheduler::Device::rounds_factor.
[[nodiscard]] bool rounds_factor(const Lowering& lowering);

/// How much of a product's epilogue is left to a library.
enum class LibraryEpilogue : std::uint8_t { AddendsAndRelu, Addends, None };

/// The library's `choice`th suggestion. Null if it has no such, or is not installed.
[[nodiscard]] KernelPointer make_blas_matmul(const Lowering& lowering, int choice);
[[nodiscard]] KernelPointer make_dnn_conv(const Lowering& lowering, int choice);

[[nodiscard]] KernelPointer make_direct_conv(const Lowering& lowering);

/// Empty for a window that is too large, or has three axes.
[[nodiscard]] std::vector<Candidate> depthwise_candidates(const Lowering& lowering);

/// Defines what epilogue.cuh needs, for a result whose rows run along `axis`.
void define_epilogue(KernelSource& source, const Instruction& product, std::int64_t axis);

/// `product`, which left out the activation and the addends from `first_addend` on, followed by a
/// kernel that applies them in place.
[[nodiscard]] KernelPointer with_rest_of_epilogue(const Lowering& lowering, KernelPointer product,
                                                  std::size_t first_addend);

/// What a library's kernel is likely to take.
[[nodiscard]] double estimate_library_us(const Lowering& lowering);

/// The largest power of two, up to 256, that the address of every row of `view` is a multiple of.
[[nodiscard]] std::size_t byte_alignment(const View& view);

/// The context's own handle, bound to its stream.
[[nodiscard]] cudnnContext* dnn_handle_of(StreamContext& stream_context);

/// Versions of cuBLASLt and cuDNN. Empty for one that is missing.
[[nodiscard]] std::string blas_version();
[[nodiscard]] std::string dnn_version();

/// Defines what windows.cuh needs, but for Output.
void define_window(KernelSource& source, const Lowering& lowering, int vector_width);

}  // namespace braid::cuda
