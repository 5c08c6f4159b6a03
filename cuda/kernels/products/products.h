#pragma once

// The ways to run a matmul or a conv.

#include <braid/cuda/kernels/common/generated.h>
#include <braid/cuda/kernels/tiled/tiling.h>
#include <braid/cuda/lowering.h>

#include <functional>
#include <string>
#include <vector>

struct cudnnContext;

namespace braid::cuda {

/// Braid's own tensor-core kernel, in the tilings that look best, best first. Empty if it cannot
/// take the instruction.
[[nodiscard]] std::vector<Candidate> tiled_candidates(const Lowering& lowering);

/// Whether the kernel that the tensor memory accelerator feeds can take it.
[[nodiscard]] bool can_pipeline(const Card& card, const Instruction& product);

/// Whether that kernel should take a product for the sake of its activation or gate. If the sum is
/// deep, a library's higher peak is worth more than a second kernel costs.
[[nodiscard]] bool suits_pipelined_epilogue(const Card& card, const Instruction& product);

/// Whether it ends a transformer's block with a bias and a residual, so that a normed_matmul is
/// likely to come next. That needs half of a multiprocessor to fetch its weights early.
[[nodiscard]] bool is_likely_before_norm(const Instruction& product);

/// The kernel for a few rows, which can also normalise them and gate its result. It needs weights
/// that lie along the sum.
[[nodiscard]] bool suits_matvec(const Card& card, const Instruction& matmul);
[[nodiscard]] std::vector<Candidate> matvec_candidates(const Lowering& lowering);

/// Defines what matvec_rows.cuh needs to know of the left factor.
void define_left_rows(KernelSource& source, const Lowering& lowering);

/// The type of the left factor, after its norm and its prologue.
[[nodiscard]] DType left_factor_type(const Instruction& matmul);

/// For an integer_matmul or an integer_conv.
[[nodiscard]] std::vector<Candidate> integer_candidates(const Lowering& lowering);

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

/// For an attention in half precision that hides no key. Null if cuDNN cannot run it.
[[nodiscard]] KernelPointer make_dnn_attention(const Lowering& lowering);

/// `right_of` gives the type of the right factor's columns, if they are not plain Rows.
[[nodiscard]] KernelPointer make_direct_matmul(
    const Lowering& lowering, const std::function<std::string(KernelSource&)>& right_of = {});
[[nodiscard]] KernelPointer make_direct_conv(const Lowering& lowering);

/// Empty for a window that is too large, or has three axes.
[[nodiscard]] std::vector<Candidate> depthwise_candidates(const Lowering& lowering);

/// Defines what epilogue.cuh needs, for a result whose rows run along `axis`.
void define_epilogue(KernelSource& source, const Instruction& product, std::int64_t axis);

/// Whether it is an integer_conv that has padding.
[[nodiscard]] bool has_fill(const Instruction& product);

/// Defines Fill, and the Output of an integer product, within its epilogue.
void define_integer_result(KernelSource& source, const Instruction& product, Length length);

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
