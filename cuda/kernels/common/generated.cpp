#include <braid/cuda/kernels/common/generated.h>
#include <braid/ir/element.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/quantized.h>
#include <braid/ir/operators/windows.h>
#include <braid/ir/require.h>
#include <braid/ir/view.h>

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>

namespace braid::cuda {
namespace {

// Together they fit in the 4 KiB of a kernel's parameters.
constexpr std::size_t most_slots = 255;
constexpr std::size_t most_given = 160;
constexpr std::size_t most_maps = 2;

class GeneratedKernel final : public Kernel {
 public:
  GeneratedKernel(std::shared_ptr<const Function> function, LaunchShape shape,
                  std::vector<std::size_t> slots, std::vector<Divisor> given,
                  std::vector<MapShape> maps, std::span<const std::byte> extra)
      : function_(std::move(function)),
        shape_(shape),
        slots_(std::move(slots)),
        given_(std::move(given)),
        maps_(std::move(maps)),
        extra_(extra.begin(), extra.end()) {
    needs_warm_up = false;
  }

  void launch(StreamContext& stream_context, const Arguments& arguments) const override {
    // Laid out as the kernel's `Operands`.
    std::array<void*, 1 + most_slots + most_given * sizeof(Divisor) / sizeof(void*)> operands;
    operands[0] = arguments.fault;
    for (std::size_t i = 0; i < slots_.size(); ++i) operands[1 + i] = arguments.operands[slots_[i]];
    std::ranges::copy(
        std::as_bytes(std::span(given_)),
        std::as_writable_bytes(std::span(operands).subspan(1 + slots_.size())).begin());
    std::array<CUtensorMap, most_maps> maps;
    const auto encode = [&](const auto& map) { return map.at(arguments.operands[map.operand]); };
    for (std::size_t i = 0; i < maps_.size(); ++i) maps.at(i) = std::visit(encode, maps_[i]);
    void* const extra = const_cast<std::byte*>(extra_.data());
    std::array<void*, 3> parameters = {operands.data(), maps_.empty() ? extra : maps.data(), extra};
    function_->launch(stream_context.stream(), shape_, parameters.data());
  }

 private:
  std::shared_ptr<const Function> function_;
  LaunchShape shape_;
  std::vector<std::size_t> slots_;
  std::vector<Divisor> given_;
  std::vector<MapShape> maps_;
  std::vector<std::byte> extra_;
};

/// Whether all that happens to the result of `step` is that one is added, as in a spelled-out GELU.
bool is_added_to_one(const Expression& expression, std::size_t step) {
  const std::size_t first_step = expression.inputs + expression.literals.size();
  const auto is_one = [&](std::size_t value) {
    return value >= expression.inputs && value < first_step &&
           expression.literals[value - expression.inputs] == 1;
  };
  return step + 1 < expression.steps.size() &&
         std::ranges::all_of(expression.steps, [&](const Expression::Step& reader) {
           return std::ranges::count(reader.arguments, first_step + step) == 0 ||
                  (reader.opcode == op::add && std::ranges::any_of(reader.arguments, is_one));
         });
}

bool has_quick_form(const Expression& expression, std::size_t step) {
  const Opcode opcode = expression.steps[step].opcode;
  return opcode == op::gelu || opcode == op::gelu_tanh || opcode == op::sigmoid ||
         (opcode == op::tanh && is_added_to_one(expression, step));
}

/// The tanh or erf to which `step` adds one, if it does.
const Expression::Step* curve_plus_one(const Expression& expression, const Expression::Step& step) {
  const std::size_t first_step = expression.inputs + expression.literals.size();
  if (step.opcode != op::add) return nullptr;
  const auto [one, value] = std::ranges::minmax(step.arguments);
  if (one < expression.inputs || one >= first_step || value < first_step ||
      expression.literals[one - expression.inputs] != 1)
    return nullptr;
  const Expression::Step& curve = expression.steps[value - first_step];
  const bool fits = (curve.opcode == op::tanh || curve.opcode == op::erf) &&
                    kept_type(curve) == DType::Float32 && kept_type(step) == DType::Float32;
  return fits ? &curve : nullptr;
}

bool ends_in_codes(const Instruction& instruction) {
  return is_integer_product(instruction) && is_eight_bit(instruction.outputs[0].dtype) &&
         std::ranges::count(instruction.epilogue.steps, op::quantize, &Expression::Step::opcode) >
             0;
}

/// The C++ expression for the result of an epilogue whose last steps round to all the codes of a
/// byte, and otherwise nothing.
std::string saturating_result(const Expression& epilogue, DType byte) {
  if (!is_eight_bit(byte) || epilogue.steps.size() < 2) return {};
  const Expression::Step& rounding = epilogue.steps.end()[-2];
  const Expression::Step& store = epilogue.steps.back();
  const auto is_literal = [&](std::size_t value, float number) {
    const std::size_t index = value - epilogue.inputs;
    return index < epilogue.literals.size() && epilogue.literals[index] == number;
  };
  const std::size_t rounded =
      epilogue.inputs + epilogue.literals.size() + epilogue.steps.size() - 2;
  const float lowest = byte == DType::Int8 ? -128 : 0;
  const bool saturates = rounding.opcode == op::quantize && rounding.dtype == DType::Float32 &&
                         store.opcode == op::copy && store.arguments[0] == rounded &&
                         store.dtype == byte && is_literal(rounding.arguments[1], lowest) &&
                         is_literal(rounding.arguments[2], lowest + 255);
  return saturates ? fmt::format("Saturating{{convert<float>(v{})}}", rounding.arguments[0]) : "";
}

Strides moving_strides(const View& view) {
  Strides strides;
  for (std::int64_t axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] != 1) strides.push_back(view.strides[axis]);
  }
  return strides;
}

}  // namespace

KernelSource::KernelSource(const Lowering& lowering, std::string path)
    : lowering_(lowering),
      path_(std::move(path)),
      operands_(operands_of(lowering.instruction)),
      is_wide_(needs_wide_index(lowering.instruction)) {}

std::size_t KernelSource::add_slot(std::size_t operand) {
  if (slots_.size() == most_slots)
    fail<UnsupportedError>("a CUDA kernel takes at most {} operands", most_slots);
  slots_.push_back(operand);
  return slots_.size() - 1;
}

std::string KernelSource::number(std::int64_t value, std::int64_t factor) {
  // Zero and one say how a view is broadcast and laid out, which the compiler must know.
  if (!lowering_.has_open_sizes() || std::abs(value) <= 1 || std::abs(value) >= 1 << 30 ||
      is_wide_ || given_.size() == most_given)
    return fixed_number(value);
  given_.push_back(Divisor::of(static_cast<int>(std::abs(value))));
  given_.back().value = static_cast<int>(value);  // Nothing is divided by a negative one.
  return fmt::format("Given<{}, {}>", given_.size() - 1, factor);
}

std::string KernelSource::axis(std::int64_t size, std::int64_t stride) {
  const std::string length = number(size);
  return fmt::format("Axis<{}, {}>", length, number(stride));
}

std::string KernelSource::layout(const View& view, Length length) {
  std::vector<std::string> axes;
  for (std::int64_t axis = view.rank() - 1; axis >= 0; --axis) {
    const std::int64_t size = view.shape[axis];
    if (size == 1) continue;
    const std::int64_t factor =
        axes.empty() && length == Length::Packed ? lowering_.factor_of(size) : 1;
    const std::string extent = length == Length::Fixed ? fixed_number(size) : number(size, factor);
    axes.push_back(fmt::format("Axis<{}, {}>", extent, number(view.strides[axis])));
  }
  return fmt::format("Layout<{}>", fmt::join(axes, ", "));
}

std::string KernelSource::view(std::size_t operand, const View& view, const Strides& shifts,
                               Length length) {
  View simple = view;
  coalesce({&simple, 1});
  Strides outer = moving_strides(simple);
  std::int64_t alignment = 1;
  if (!outer.empty() && outer.back() == 1 &&
      !(length == Length::Ragged && lowering_.has_open_sizes())) {
    outer.back() = operands_[operand].offset;
    alignment = 16 / static_cast<std::int64_t>(size_of(view.dtype));
    for (const Strides* steps : {static_cast<const Strides*>(&outer), &shifts}) {
      for (const std::int64_t step : *steps)
        alignment = std::gcd(alignment, lowering_.factor_of(step));
    }
  }
  return fmt::format("View<{}, {}, {}, {}>", add_slot(operand), to_string(view.dtype), alignment,
                     layout(simple, length));
}

std::string KernelSource::rows(std::size_t operand, const View& across, const View& along,
                               Length length) {
  View simple = across;
  coalesce({&simple, 1});
  const std::string each = layout(simple, Length::Ragged);
  return fmt::format("Rows<{}, {}>", each, view(operand, along, moving_strides(simple), length));
}

std::string KernelSource::rows(std::size_t operand, const View& whole, std::int64_t axis,
                               Length length) {
  axis = normalize_axis(axis, whole.rank());
  return rows(operand, select_axes(whole, other_axes({axis}, whole.rank())),
              select_axes(whole, {axis}), length);
}

void KernelSource::define_type(std::string_view name, std::string_view type) {
  add_code(fmt::format("using {} = {};", name, type));
}

void KernelSource::define_index(std::string_view name, std::int64_t value) {
  add_code(fmt::format("constexpr Index {} = {};", name, value));
}

void KernelSource::define_size(std::string_view name, std::int64_t value) {
  add_code(fmt::format("constexpr {} {};", number(value), name));
}

void KernelSource::define_flag(std::string_view name, bool value) {
  add_code(fmt::format("constexpr bool {} = {};", name, value));
}

void KernelSource::define_number(std::string_view name, double value) {
  add_code(fmt::format("constexpr T {} = T({:a});", name, value));
}

void KernelSource::define_kind() {
  add_code(fmt::format("#define BRAID_KIND {}", to_string(lowering_.instruction.opcode)));
}

void KernelSource::define_function(std::string_view name, const Expression& expression,
                                   const std::vector<DType>& types, const std::string& result) {
  const View& output = lowering_.instruction.outputs[0];
  const bool follows_norm = family_of(lowering_.instruction) == Family::Normalize &&
                            &expression == &lowering_.instruction.epilogue;
  const bool is_activation = (name == "activate" || follows_norm) && is_floating(output.dtype) &&
                             size_of(output.dtype) == 2;
  const bool may_be_quick = is_activation || ends_in_codes(lowering_.instruction);
  if (is_activation && !follows_norm)
    add_code("#include <braid/cuda/kernels/common/activations.cuh>");
  std::vector<std::string> parameters;
  std::size_t values = 0;
  while (values < types.size()) parameters.push_back(fmt::format("auto v{}", values++));
  add_code(fmt::format("auto {}({}) {{", name, fmt::join(parameters, ", ")));
  for (const float literal : expression.literals) {
    add_code(fmt::format("  const float v{} = __uint_as_float({:#x});", values++,
                         std::bit_cast<std::uint32_t>(literal)));
  }
  const std::vector<DType> arithmetic = arithmetic_types(expression, types);
  for (std::size_t i = 0; i < arithmetic.size(); ++i) {
    const Expression::Step& step = expression.steps[i];
    if (const Expression::Step* curve =
            is_activation ? curve_plus_one(expression, step) : nullptr) {
      add_code(fmt::format("  const float v{} = one_plus_{}(convert<float32>(v{}));", values++,
                           to_string(curve->opcode), curve->arguments[0]));
      continue;
    }
    std::vector<std::string> arguments;
    // An integer becomes a float32 straight from its own type.
    const bool is_direct = step.opcode == op::copy && step.dtype == DType::Float32;
    for (const std::size_t value : step.arguments) {
      arguments.push_back(fmt::format("convert<{}>(v{})",
                                      to_string(is_direct ? step.dtype : arithmetic[i]), value));
    }
    const bool is_quick =
        may_be_quick && arithmetic[i] == DType::Float32 && has_quick_form(expression, i);
    const bool is_coarse = !is_activation && step.opcode == op::gelu;
    add_code(fmt::format("  const auto v{} = convert<{}>({}_{}({}));", values++,
                         to_string(kept_type(step)),
                         !is_quick   ? "apply"
                         : is_coarse ? "coarse"
                                     : "quick",
                         to_string(step.opcode), fmt::join(arguments, ", ")));
  }
  add_code(
      fmt::format("  return {};\n}}", result.empty() ? fmt::format("v{}", values - 1) : result));
}

void KernelSource::define_result_function(std::string_view name, const Expression& epilogue,
                                          const std::vector<DType>& types) {
  define_function(name, epilogue, types,
                  saturating_result(epilogue, lowering_.instruction.outputs[0].dtype));
}

std::string KernelSource::wrapped(std::size_t operand,
                                  const std::function<std::string(std::size_t)>& type_of) {
  const Instruction& whole = lowering_.instruction;
  std::string main = type_of(operand);
  if (expression_on(whole, operand).empty()) return main;
  const bool is_input = operand < whole.inputs.size();
  std::vector<DType> types = {
      is_integer_product(whole) ? DType::Int32 : whole.inputs[is_input ? operand : 0].dtype};
  for (const std::size_t extra : extras_of(whole, operand)) {
    const View& view = whole.inputs[extra];
    const bool is_number = !is_input && !is_integer_product(whole) &&
                           lowering_.is_constant(extra) && view.dtype == DType::Float32 &&
                           std::ranges::count(view.strides, 0) == view.rank();
    main += ", " + (is_number ? fmt::format("Number<{}>", add_slot(extra)) : type_of(extra));
    types.push_back(view.dtype);
  }
  if (!is_input && (is_integer_product(whole) || is_eight_bit(whole.outputs[0].dtype)))
    add_code("#include <braid/cuda/kernels/products/requantize.cuh>");
  const std::string part = is_input ? "Prologue" : "Epilogue";
  const std::string name = is_input && operand > 0 ? part + std::to_string(operand) : part;
  add_code(fmt::format("#include <braid/cuda/kernels/common/wrapping.cuh>\nstruct {} {{", name));
  is_input ? define_function("operator()", expression_on(whole, operand), types)
           : define_result_function("operator()", whole.epilogue, types);
  add_code("};");
  return fmt::format("With{}<{}, {}>", part, name, main);
}

void KernelSource::define_activation() {
  const Instruction& product = lowering_.instruction;
  define_function("activate",
                  activation_of(product) == Activation::Other ? product.epilogue : Expression(),
                  {product.inputs[0].dtype});
}

void KernelSource::add_tensor_map(std::size_t operand, const View& matrix, int box_rows, int run) {
  const std::int64_t row_stride = matrix.shape[0] > 1 ? matrix.strides[0] : matrix.shape[1];
  maps_.emplace_back(TensorMapShape{operand, matrix.shape[0], matrix.shape[1], row_stride,
                                    static_cast<int>(size_of(matrix.dtype)), box_rows, run});
}

void KernelSource::add_window_map(WindowMapShape map, int box_rows) {
  map.box_rows = box_rows;
  maps_.emplace_back(map);
}

void KernelSource::add_code(std::string_view code) { (definitions_ += code) += '\n'; }

KernelPointer KernelSource::build(LaunchShape shape, double cost_us,
                                  std::span<const std::byte> extra) const {
  const std::string source = fmt::format(
      "using Index = {};\n"
      "constexpr int operand_count = {};\n"
      "#define BRAID_GIVEN_COUNT {}\n"
      "constexpr int block_threads = {};\n"
      "#include <braid/cuda/kernels/common/prelude.cuh>\n"
      "{}"
      "#include <braid/cuda/kernels/{}.cuh>\n",
      is_wide_ ? "long long" : "int", slots_.size(), given_.size(), shape.threads, definitions_,
      path_);
  const std::string name = path_.substr(path_.find('/') + 1);
  shape.starts_early = lowering_.card().has_early_launch() && starts_early_;
  auto kernel = std::make_unique<GeneratedKernel>(lowering_.jit.load(source, name, shape), shape,
                                                  slots_, given_, maps_, extra);
  kernel->name = name;
  kernel->cost_us = cost_us;
  kernel->share =
      std::min(1.0, 1.0 * shape.blocks * shape.layers / lowering_.card().multiprocessors);
  return kernel;
}

std::string fixed_number(std::int64_t value) { return fmt::format("Fixed<{}>", value); }

std::string list_of(const std::vector<std::string>& types) {
  return fmt::format("List<{}>", fmt::join(types, ", "));
}

bool is_padded_far(const Instruction& instruction) {
  if (!traits_of(instruction).has_window) return false;
  const Strides& strides = instruction.inputs[0].strides;
  double reach = 0;
  std::size_t axis = 2;
  for (const WindowAxis& window : window_of(instruction)) {
    reach += static_cast<double>(window.before + window.after + window.stride) *
             static_cast<double>(std::max<std::int64_t>(std::abs(strides[axis++]), 1));
  }
  return reach >= 1 << 26;
}

bool needs_wide_index(const Instruction& instruction) {
  const auto is_large = [](const View& view) {
    std::int64_t reach = 0;
    for (std::int64_t axis = 0; axis < view.rank(); ++axis)
      reach += view.shape[axis] * std::abs(view.strides[axis]);
    return std::max(reach, view.size()) >= 1 << 30;
  };
  std::vector<View> operands = operands_of(instruction);
  if (instruction.opcode == op::gather) {
    // Its table is repeated for each element of the result, but no thread counts the repeats.
    View& table = operands[0];
    for (std::int64_t axis = 0; axis < operands.back().rank(); ++axis) {
      if (table.shape[axis] > 1 && table.strides[axis] != 0) continue;
      table.shape[axis] = 1;
      table.strides[axis] = 0;
    }
  }
  return std::ranges::any_of(operands, is_large) || is_padded_far(instruction);
}

LaunchShape spread(std::int64_t threads) {
  constexpr unsigned block = 128;
  const std::int64_t blocks = std::max<std::int64_t>(divide_up(threads, block), 1);
  if (blocks > INT32_MAX) fail<UnsupportedError>("it is too large for one CUDA kernel");
  return {.blocks = static_cast<unsigned>(blocks), .threads = block};
}

int choose_vector_width(const Lowering& lowering, std::int64_t length, std::int64_t total,
                        DType dtype) {
  auto vector_width =
      std::gcd(lowering.factor_of(length), 16 / static_cast<std::int64_t>(size_of(dtype)));
  while (vector_width * size_of(dtype) > 4 && vector_width > 1 &&
         lowering.typical(total) / vector_width < 256 * lowering.card().multiprocessors)
    vector_width /= 2;
  return static_cast<int>(vector_width);
}

}  // namespace braid::cuda
