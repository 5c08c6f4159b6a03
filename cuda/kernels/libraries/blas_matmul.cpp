#include <braid/cuda/kernel_trials.h>
#include <braid/cuda/kernels/libraries/blas_errata.h>
#include <braid/cuda/kernels/products/products.h>
#include <braid/cuda/runtime/shared_library.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/fusion.h>
#include <braid/ir/operators/matmul.h>
#include <braid/ir/region.h>
#include <braid/ir/require.h>
#include <braid/ir/view.h>
#include <braid/scheduler/planning/memory_plan.h>

#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <optional>

namespace braid::cuda {
namespace {

const SharedLibrary& blas_library() {
  static const SharedLibrary library(fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR));
  return library;
}

#define BRAID_BLAS(name) BRAID_SYMBOL(blas_library(), name)

void check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail<RunError>("cuBLASLt failed: {}", BRAID_BLAS(cublasLtGetStatusString)(status));
}

cublasLtHandle_t handle_of(StreamContext& stream_context) {
  return stream_context.handle<cublasLtHandle_t>(
      StreamContext::Library::Blas, [](const Stream& /*stream*/) {
        cublasLtHandle_t handle = nullptr;
        check(BRAID_BLAS(cublasLtCreate)(&handle));
        return std::shared_ptr<void>(handle, BRAID_BLAS(cublasLtDestroy));
      });
}

cudaDataType blas_type(DType dtype) {
  if (dtype == DType::Float16) return CUDA_R_16F;
  if (dtype == DType::BFloat16) return CUDA_R_16BF;
  return dtype == DType::Float32 ? CUDA_R_32F : CUDA_R_64F;
}

/// cuBLASLt's descriptors are plain structs, so they can be copied and need no clean-up.
template <class Value>
void set(cublasLtMatmulDescOpaque_t& operation, cublasLtMatmulDescAttributes_t attribute,
         Value value) {
  check(BRAID_BLAS(cublasLtMatmulDescSetAttribute)(&operation, attribute, &value, sizeof(Value)));
}

template <class Value>
void set(cublasLtMatrixLayoutOpaque_t& layout, cublasLtMatrixLayoutAttribute_t attribute,
         Value value) {
  check(BRAID_BLAS(cublasLtMatrixLayoutSetAttribute)(&layout, attribute, &value, sizeof(Value)));
}

template <class Value>
void set(cublasLtMatmulPreferenceOpaque_t& preference,
         cublasLtMatmulPreferenceAttributes_t attribute, Value value) {
  check(BRAID_BLAS(cublasLtMatmulPreferenceSetAttribute)(&preference, attribute, &value,
                                                         sizeof(Value)));
}

template <class Value>
Value get(const cublasLtMatmulAlgo_t& algorithm, cublasLtMatmulAlgoConfigAttributes_t attribute) {
  Value value{};
  check(BRAID_BLAS(cublasLtMatmulAlgoConfigGetAttribute)(&algorithm, attribute, &value,
                                                         sizeof(Value), nullptr));
  return value;
}

/// The last three axes, as the column-major matrices that their bytes are.
cublasLtMatrixLayoutOpaque_t layout_of(const View& view) {
  const BlasMatrix matrix = *as_blas_matrix(view);
  const std::int64_t rows = view.shape.end()[-2];
  const std::int64_t columns = view.shape.back();
  cublasLtMatrixLayoutOpaque_t layout{};
  check(BRAID_BLAS(cublasLtMatrixLayoutInit_internal)(
      &layout, sizeof layout, blas_type(view.dtype), matrix.row_major ? columns : rows,
      matrix.row_major ? rows : columns, matrix.leading));
  if (view.rank() > 2) {
    set(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
        static_cast<std::int32_t>(view.shape.end()[-3]));
    set(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, view.strides.end()[-3]);
  }
  return layout;
}

bool is_usable(const View& view) {
  return as_blas_matrix(view) && (view.rank() == 2 || view.strides.end()[-3] >= 0);
}

bool is_usable_result(const View& view) {
  return is_usable(view) && as_blas_matrix(view)->row_major;
}

/// cuBLASLt is column-major, so this computes the transpose: resultᵀ = bᵀ aᵀ.
class BlasMatmul final : public Kernel {
 public:
  /// It takes as many addends as cuBLASLt can, and relu only if it takes all.
  BlasMatmul(const Lowering& lowering, std::vector<View> operands, LibraryEpilogue epilogue)
      : operands_(std::move(operands)), result_(operands_.size() - 1) {
    name = "cublasLt";
    cost_us = estimate_library_us(lowering);
    const View& result = operands_[result_];
    const bool is_tf32 = operands_[0].dtype == DType::Float32 && lowering.options.allow_tf32;
    const cublasComputeType_t compute = is_double() ? CUBLAS_COMPUTE_64F
                                        : is_tf32   ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                    : CUBLAS_COMPUTE_32F;
    check(BRAID_BLAS(cublasLtMatmulDescInit_internal)(&operation_, sizeof operation_, compute,
                                                      is_double() ? CUDA_R_64F : CUDA_R_32F));
    const auto transposition = [](const View& view) {
      return as_blas_matrix(view)->row_major ? CUBLAS_OP_N : CUBLAS_OP_T;
    };
    set(operation_, CUBLASLT_MATMUL_DESC_TRANSA, transposition(operands_[1]));
    set(operation_, CUBLASLT_MATMUL_DESC_TRANSB, transposition(operands_[0]));
    if (epilogue != LibraryEpilogue::None)
      take_epilogue(epilogue == LibraryEpilogue::AddendsAndRelu);

    right_layout_ = layout_of(operands_[1]);
    left_layout_ = layout_of(operands_[0]);
    addend_layout_ = layout_of(operands_[addend_.value_or(result_)]);
    result_layout_ = layout_of(result);
    for (const View& operand : operands_) {
      outer_.push_back(
          select_axes(operand, all_axes(std::max<std::int64_t>(result.rank() - 3, 0))));
    }
  }

  [[nodiscard]] std::size_t first_addend_left() const { return first_addend_left_; }
  [[nodiscard]] bool has_relu() const { return has_relu_; }

  /// False if there is no such suggestion. Those with errata are not counted, so that no saved
  /// choice can name one.
  bool choose_algorithm(StreamContext& stream_context, const Card& card, int choice) {
    cublasLtMatmulPreferenceOpaque_t preference{};
    check(BRAID_BLAS(cublasLtMatmulPreferenceInit_internal)(&preference, sizeof preference));
    set(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{4} << 20);
    // The other schemes add partial sums in no fixed order, or in the output's precision.
    set(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
        std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    const auto alignment = [&](std::size_t operand) {
      return static_cast<std::uint32_t>(byte_alignment(operands_[operand]));
    };
    set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment(1));
    set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment(0));
    set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
        alignment(addend_.value_or(result_)));
    set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment(result_));

    constexpr int most_suggestions = 16;
    std::array<cublasLtMatmulHeuristicResult_t, most_suggestions> found{};
    int count = 0;
    const cublasStatus_t status = BRAID_BLAS(cublasLtMatmulAlgoGetHeuristic)(
        handle_of(stream_context), &operation_, &right_layout_, &left_layout_, &addend_layout_,
        &result_layout_, &preference, most_suggestions, found.data(), &count);
    if (status != CUBLAS_STATUS_SUCCESS) return false;
    for (const cublasLtMatmulHeuristicResult_t& suggestion : std::span(found).first(count)) {
      if (has_erratum(describe(suggestion.algo, card)) || choice-- > 0) continue;
      algorithm_ = suggestion.algo;
      scratch_bytes = suggestion.workspaceSize;
      return true;
    }
    return false;
  }

  void launch(StreamContext& stream_context, const Arguments& arguments) const override {
    const float float_scales[] = {1, addend_ ? 1.0F : 0.0F};
    const double double_scales[] = {1, addend_ ? 1.0 : 0.0};
    const auto scale = [&](int i) -> const void* {
      return is_double() ? static_cast<const void*>(double_scales + i) : float_scales + i;
    };
    auto operation = operation_;
    auto layouts = std::array{right_layout_, left_layout_, addend_layout_, result_layout_};
    if (bias_) set(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, arguments.operands[*bias_]);

    // The library takes one batch axis, so any others are a loop.
    for (std::int64_t call = 0; call < outer_[0].size(); ++call) {
      const auto address = [&](std::size_t operand) {
        return arguments.operands[operand] +
               offset_at(outer_[operand], call) *
                   static_cast<std::int64_t>(size_of(outer_[operand].dtype));
      };
      check(BRAID_BLAS(cublasLtMatmul)(
          handle_of(stream_context), &operation, scale(0), address(1), &layouts[0], address(0),
          &layouts[1], scale(1), address(addend_.value_or(result_)), &layouts[2], address(result_),
          &layouts[3], &algorithm_, arguments.scratch, scratch_bytes,
          stream_context.stream().get()));
    }
  }

 private:
  [[nodiscard]] bool is_double() const { return operands_[0].dtype == DType::Float64; }

  static std::int64_t offset_at(const View& view, std::int64_t position) {
    std::int64_t offset = 0;
    for (std::int64_t axis = view.rank() - 1; axis >= 0; position /= view.shape[axis--]) {
      offset += position % view.shape[axis] * view.strides[axis];
    }
    return offset;
  }

  [[nodiscard]] BlasAlgorithm describe(const cublasLtMatmulAlgo_t& algorithm,
                                       const Card& card) const {
    constexpr std::array<std::uint16_t, 3> small_clusters = {
        CUBLASLT_CLUSTER_SHAPE_1x1x1, CUBLASLT_CLUSTER_SHAPE_2x1x1, CUBLASLT_CLUSTER_SHAPE_1x2x1};
    const auto cluster = get<std::uint16_t>(algorithm, CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID);
    const auto leading_bytes = [&](std::size_t operand) {
      const View& view = operands_[operand];
      return as_blas_matrix(view)->leading * static_cast<std::int64_t>(size_of(view.dtype));
    };
    return {
        .id = get<std::int32_t>(algorithm, CUBLASLT_ALGO_CONFIG_ID),
        .architecture = card.hardware_architecture,
        .depth = operands_[0].shape.back(),
        .depth_splits = std::max(get<std::int32_t>(algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM), 1),
        .longest_leading_bytes =
            std::max({leading_bytes(0), leading_bytes(1), leading_bytes(result_),
                      leading_bytes(addend_.value_or(result_))}),
        .has_large_clusters = std::ranges::count(small_clusters, cluster) == 0,
        .is_card_shared = card.is_shared};
  }

  void take_epilogue(bool wants_relu) {
    const View& result = operands_[result_];
    const bool takes_bias =
        !is_double() && !has_bias_erratum(BRAID_BLAS(cublasLtGetVersion)(), result.shape.end()[-2],
                                          result.shape.back());
    for (; first_addend_left_ < result_; ++first_addend_left_) {
      const View& addend = operands_[first_addend_left_];
      if (addend.dtype != result.dtype) break;
      const bool is_vector =
          footprint(addend).size() == addend.shape.back() && addend.strides.back() == 1 &&
          addend.offset * size_of(addend.dtype) % 16 == 0 && addend.dtype == operands_[0].dtype;
      if (is_vector && !bias_ && takes_bias) {
        bias_ = first_addend_left_;
      } else if (is_usable_result(addend) && !addend_) {
        addend_ = first_addend_left_;
      } else {
        break;
      }
    }
    has_relu_ = wants_relu && first_addend_left_ == result_ && !is_double();
    const int flags =
        (bias_ ? CUBLASLT_EPILOGUE_BIAS : 0) | (has_relu_ ? CUBLASLT_EPILOGUE_RELU : 0);
    if (flags != 0)
      set(operation_, CUBLASLT_MATMUL_DESC_EPILOGUE, static_cast<std::uint32_t>(flags));
  }

  std::vector<View> operands_;
  std::vector<View> outer_;
  std::size_t result_;
  std::optional<std::size_t> bias_;
  std::optional<std::size_t> addend_;
  std::size_t first_addend_left_ = bias_input;
  bool has_relu_ = false;
  cublasLtMatmulDescOpaque_t operation_{};
  cublasLtMatrixLayoutOpaque_t right_layout_{}, left_layout_{}, addend_layout_{}, result_layout_{};
  cublasLtMatmulAlgo_t algorithm_{};
};

/// A product that leaves its sums in scratch, and a kernel that takes them from there.
class ThroughScratch final : public Kernel {
 public:
  ThroughScratch(KernelPointer product, KernelPointer rest, std::size_t sums_bytes)
      : product_(std::move(product)),
        rest_(std::move(rest)),
        sums_bytes_(scheduler::aligned(sums_bytes)) {
    name = product_->name + "+" + rest_->name;
    scratch_bytes = sums_bytes_ + product_->scratch_bytes;
    cost_us = product_->cost_us + rest_->cost_us;
  }

  void launch(StreamContext& stream_context, const Arguments& arguments) const override {
    const std::array of_product = {arguments.operands[0], arguments.operands[1], arguments.scratch};
    product_->launch(stream_context, {of_product, arguments.scratch + sums_bytes_});
    std::vector of_rest = {arguments.scratch};
    std::ranges::copy(arguments.operands.subspan(bias_input), std::back_inserter(of_rest));
    rest_->launch(stream_context, {of_rest});
  }

 private:
  KernelPointer product_, rest_;
  std::size_t sums_bytes_;
};

/// The library writes float32, and Braid's kernel adds the addends, activates and rounds.
KernelPointer with_wide_sums(const Lowering& lowering, int choice) {
  const Instruction& matmul = lowering.instruction;
  const TensorType wide = {DType::Float32, matmul.outputs[0].shape};
  const View sums = whole_view(matmul.outputs[0].tensor, wide);
  const Instruction plain = {op::matmul, {matmul.inputs[0], matmul.inputs[1]}, {sums}};
  // With no addends, more of the batch may fold into the rows, which can then overlap.
  const std::vector<View> operands = matmul_operands(plain);
  if (!is_usable(operands[0])) return nullptr;
  auto product = std::make_unique<BlasMatmul>(lowering, operands, LibraryEpilogue::None);
  bool is_found = false;
  lowering.jit.with_stream([&](StreamContext& stream_context) {
    is_found = product->choose_algorithm(stream_context, lowering.card(), choice);
  });
  if (!is_found) return nullptr;
  Instruction rest = {op::fused, {sums}, matmul.outputs};
  rest.epilogue = rest_of_epilogue(matmul, bias_input);
  for (std::size_t input = bias_input; input < matmul.inputs.size(); ++input)
    rest.inputs.push_back(addend_of(matmul, input));
  const Lowering of_rest = {lowering.jit, rest, {.open_sizes = lowering.options.open_sizes}};
  return std::make_unique<ThroughScratch>(std::move(product), make_elementwise(of_rest),
                                          wide.bytes());
}

}  // namespace

KernelPointer make_blas_matmul(const Lowering& lowering, int choice) {
  const std::vector<View> operands = matmul_operands(lowering.instruction);
  const View& left = operands[0];
  const View& result = operands.back();
  const bool widens = size_of(left.dtype) == 2 && result.dtype == DType::Float32;
  if (!is_floating(left.dtype) || left.size() == 0 || operands[1].dtype != left.dtype ||
      (result.dtype != left.dtype && !widens) || !is_usable(left) || !is_usable(operands[1]) ||
      !is_usable_result(result) || !blas_library().is_available()) {
    return nullptr;
  }
  const Instruction& matmul = lowering.instruction;
  const bool has_relu = activation_of(matmul) == Activation::Relu;
  for (const LibraryEpilogue epilogue :
       {LibraryEpilogue::AddendsAndRelu, LibraryEpilogue::Addends, LibraryEpilogue::None}) {
    if (epilogue == LibraryEpilogue::AddendsAndRelu && !has_relu) continue;
    auto kernel = std::make_unique<BlasMatmul>(lowering, operands, epilogue);
    bool is_found = false;
    lowering.jit.with_stream([&](StreamContext& stream_context) {
      is_found = kernel->choose_algorithm(stream_context, lowering.card(), choice) &&
                 (!kernel->has_relu() ||
                  keeps_special_values(*kernel, matmul, /*has_relu=*/true, stream_context));
    });
    if (!is_found) continue;
    const std::size_t first_addend = kernel->first_addend_left();
    // A half result must not be rounded before its addends are in.
    if (size_of(result.dtype) == 2 &&
        (first_addend < matmul.inputs.size() || !rounds_once(*kernel, matmul, lowering.jit)))
      return can_tile(lowering) ? nullptr : with_wide_sums(lowering, choice);
    if (kernel->has_relu()) return kernel;
    return with_rest_of_epilogue(lowering, std::move(kernel), first_addend);
  }
  return nullptr;
}

std::string blas_version() {
  return blas_library().is_available() ? std::to_string(BRAID_BLAS(cublasLtGetVersion)()) : "";
}

}  // namespace braid::cuda
