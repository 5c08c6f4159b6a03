#include <braid/cpu/kernels/scalar_loops.h>
#include <braid/cpu/kernels/vector.h>
#include <braid/cpu/quantized/epilogue.h>
#include <braid/ir/expression.h>
#include <braid/ir/operator.h>
#include <braid/ir/view.h>

#include <algorithm>

namespace braid::cpu {
namespace {

/// The low 32 bits of a sum or a product depend on no others.
template <class Combine>
BRAID_VECTORISED void wrap(const void* a, const void* b, const void* /*c*/, void* result,
                           std::int64_t count) {
  using T = std::uint32_t;
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i)
    static_cast<T*>(result)[i] =
        Combine()(static_cast<const T*>(a)[i], static_cast<const T*>(b)[i]);
}

ScalarLoop find_int32_loop(Opcode opcode) {
  if (opcode == op::add) return wrap<std::plus<>>;
  if (opcode == op::sub) return wrap<std::minus<>>;
  return opcode == op::mul ? wrap<std::multiplies<>> : nullptr;
}

/// float(a + b) * c, with which nearly every epilogue starts.
BRAID_VECTORISED void scale_sums(const void* a, const void* b, const void* c, void* result,
                                 std::int64_t count) {
  using T = std::uint32_t;
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) {
    const auto sum =
        static_cast<std::int32_t>(static_cast<const T*>(a)[i] + static_cast<const T*>(b)[i]);
    static_cast<float*>(result)[i] = static_cast<float>(sum) * static_cast<const float*>(c)[i];
  }
}

/// Rows that follow one another on both sides are one line.
Tile joined(Tile move) {
  if (move.outer.from != move.inner.size * move.inner.from ||
      move.outer.to != move.inner.size * move.inner.to) {
    return move;
  }
  return {.inner = {move.inner.size * move.outer.size, move.inner.from, move.inner.to}};
}

}  // namespace

/// Adds the passes that a value needs, when it is first asked for.
class TileEpilogue::Compiler {
 public:
  Compiler(TileEpilogue& epilogue, Kernel& kernel, const Expression& expression, DType sums)
      : epilogue_(epilogue),
        kernel_(kernel),
        expression_(expression),
        first_step_(expression.inputs + expression.literals.size()),
        types_({sums}),
        slots_(first_step_ + expression.steps.size()),
        reads_(slots_.size()) {
    for (std::size_t i = 1; i < expression.inputs; ++i)
      types_.push_back(epilogue.operands_[i - 1].matrix.dtype);
    arithmetic_ = arithmetic_types(expression, types_);
    types_.resize(first_step_, DType::Float32);
    for (const Expression::Step& step : expression.steps) {
      types_.push_back(kept_type(step));
      for (const std::size_t value : step.arguments) ++reads_[value];
    }
    slots_[0] = {sums, Varies::Everywhere};
  }

  void store_result() {
    const std::size_t output = epilogue_.operands_.size() - 1;
    const View& matrix = epilogue_.operands_[output].matrix;
    std::size_t last = expression_.empty() ? 0 : slots_.size() - 1;
    // Storing converts anyway.
    if (const Expression::Step* cast = step_of(last, op::copy, matrix.dtype))
      last = cast->arguments[0];
    const Slot slot = slot_of(last);
    add(Varies::Everywhere,
        [slot, corner = corner_of(output), move = find_mover(slot.dtype, matrix.dtype),
         down = matrix.strides[0], across = matrix.strides[1]](const Tile& tile) {
          move(slot.in(tile), corner(tile),
               joined({{tile.columns, 1, across}, {tile.rows, tile.width, down}}));
        });
  }

 private:
  [[nodiscard]] const Expression::Step* step_of(std::size_t value, Opcode opcode,
                                                DType dtype) const {
    if (value < first_step_) return nullptr;
    const Expression::Step& step = expression_.steps[value - first_step_];
    return step.opcode == opcode && step.dtype == dtype ? &step : nullptr;
  }

  /// Finds a tile's first element in an operand.
  struct Corner {
    std::size_t pointer;
    std::int64_t row_bytes, column_bytes;

    std::byte* operator()(const Tile& tile) const {
      return *as<std::byte*>(tile.scratch + pointer) + tile.row * row_bytes +
             tile.column * column_bytes;
    }
  };

  [[nodiscard]] Corner corner_of(std::size_t operand) const {
    const Strides bytes = in_bytes(epilogue_.operands_[operand].matrix).strides;
    return {epilogue_.pointers_ + operand * sizeof(std::byte*), bytes[0], bytes[1]};
  }

  void add(Varies varies, Pass pass) {
    epilogue_.passes_[static_cast<std::size_t>(varies)].push_back(std::move(pass));
  }

  Slot add_slot(DType dtype, Varies varies) {
    return {dtype, varies, kernel_.reserve(epilogue_.tile_rows_ * epilogue_.width_, dtype)};
  }

  Slot load(std::size_t operand, DType dtype) {
    const View& matrix = epilogue_.operands_[operand].matrix;
    const std::int64_t down = matrix.shape[0] > 1 ? matrix.strides[0] : 0;
    const std::int64_t across = matrix.strides[1];
    const Slot slot = add_slot(dtype, down != 0     ? Varies::Everywhere
                                      : across != 0 ? Varies::ByColumn
                                                    : Varies::Never);
    add(slot.varies,
        [=, corner = corner_of(operand), move = find_mover(matrix.dtype, dtype)](const Tile& tile) {
          move(corner(tile), slot.in(tile),
               joined({{tile.columns, across, 1}, {tile.rows, down, tile.width}}));
        });
    return slot;
  }

  Slot converted(Slot from, DType dtype) {
    if (from.dtype == dtype) return from;
    const Slot slot = add_slot(dtype, from.varies);
    add(slot.varies, [=, move = find_mover(from.dtype, dtype)](const Tile& tile) {
      move(from.in(tile), slot.in(tile), {.inner = {tile.rows * tile.width}});
    });
    return slot;
  }

  Slot slot_of(std::size_t value, DType dtype) {
    const bool is_extra = value > 0 && value < expression_.inputs;
    return is_extra && reads_[value] == 1 ? load(value - 1, dtype)
                                          : converted(slot_of(value), dtype);
  }

  Slot slot_of(std::size_t value) {
    if (slots_[value]) return *slots_[value];
    if (value < expression_.inputs) return *(slots_[value] = load(value - 1, types_[value]));
    if (value >= first_step_) return *(slots_[value] = compute(value));
    const Slot slot = add_slot(DType::Float32, Varies::Never);
    add(slot.varies,
        [slot, literal = expression_.literals[value - expression_.inputs]](const Tile& tile) {
          std::fill_n(as<float>(slot.in(tile)), tile.rows * tile.width, literal);
        });
    return *(slots_[value] = slot);
  }

  [[nodiscard]] bool are_int32(const std::vector<std::size_t>& values) const {
    return std::ranges::all_of(values, [&](std::size_t i) { return types_[i] == DType::Int32; });
  }

  std::optional<Slot> compute_scaled_sums(std::size_t value) {
    const Expression::Step* product = step_of(value, op::mul, DType::Float32);
    if (product == nullptr || arithmetic_[value - first_step_] != DType::Float32) return {};
    const Expression::Step* cast = step_of(product->arguments[0], op::copy, DType::Float32);
    const Expression::Step* sum =
        cast == nullptr ? nullptr : step_of(cast->arguments[0], op::add, DType::Int32);
    if (sum == nullptr || reads_[product->arguments[0]] > 1 || reads_[cast->arguments[0]] > 1)
      return {};
    return apply(scale_sums,
                 {slot_of(sum->arguments[0]), slot_of(sum->arguments[1]),
                  slot_of(product->arguments[1], DType::Float32)},
                 DType::Float32);
  }

  Slot compute(std::size_t value) {
    if (const std::optional<Slot> scaled = compute_scaled_sums(value)) return *scaled;
    const Expression::Step& step = expression_.steps[value - first_step_];
    const std::size_t first = step.arguments[0];
    if (step.opcode == op::copy) return slot_of(first, step.dtype);

    const ScalarLoop narrow = are_int32(step.arguments) ? find_int32_loop(step.opcode) : nullptr;
    const DType arithmetic = narrow != nullptr ? DType::Int32 : arithmetic_[value - first_step_];
    std::vector<Slot> in;
    in.reserve(3);
    for (const std::size_t argument : step.arguments) in.push_back(slot_of(argument, arithmetic));
    // A copy may share the slot of its source, which others may still read.
    const bool is_last_use =
        reads_[first] == 1 && step_of(first, op::copy, types_[first]) == nullptr;
    const ScalarLoop loop = narrow != nullptr ? narrow : find_scalar_loop(step.opcode, arithmetic);
    return converted(apply(loop, std::move(in), arithmetic, is_last_use), types_[value]);
  }

  Slot apply(ScalarLoop loop, std::vector<Slot> in, DType dtype, bool may_overwrite_first = false) {
    const Varies varies = std::ranges::max(in, {}, &Slot::varies).varies;
    in.resize(3, Slot(in[0]));
    const Slot slot =
        may_overwrite_first && in[0].varies == varies ? in[0] : add_slot(dtype, varies);
    add(varies, [loop, slot, a = in[0], b = in[1], c = in[2]](const Tile& tile) {
      loop(a.in(tile), b.in(tile), c.in(tile), slot.in(tile), tile.rows * tile.width);
    });
    return slot;
  }

  TileEpilogue& epilogue_;
  Kernel& kernel_;
  const Expression& expression_;
  std::size_t first_step_;
  std::vector<DType> types_, arithmetic_;  ///< Of each value, and of each step.
  std::vector<std::optional<Slot>> slots_;
  std::vector<int> reads_;
};

TileEpilogue::TileEpilogue(Kernel& kernel, const Expression& expression, DType sums,
                           const std::vector<View>& operands, std::int64_t batch_axes,
                           std::int64_t tile_rows, std::int64_t width)
    : tile_rows_(tile_rows),
      width_(width),
      pointers_(kernel.reserve(std::ssize(operands), DType::UInt64)) {
  const Axes batch = all_axes(batch_axes);
  for (const View& view : operands) {
    const View one = select_axes(view, other_axes(batch, view.rank()));
    const Shape shape = {one.size() / one.shape.back(), one.shape.back()};
    const std::optional<View> matrix = reshape(one, shape);
    Operand& operand = operands_.emplace_back(Operand{
        in_bytes(select_axes(view, batch)), matrix.value_or(whole_view(0, {view.dtype, shape}))});
    if (matrix) continue;
    operand.staged = kernel.reserve(one.size(), view.dtype);
    const View dense = whole_view(0, one.type());
    operand.copy = &view == &operands.back() ? Copy(dense, one) : Copy(one, dense);
  }
  Compiler(*this, kernel, expression, sums).store_result();
}

std::byte* TileEpilogue::operand_at(const Arguments& arguments, std::size_t which,
                                    std::int64_t index) const {
  return arguments.operands.last(operands_.size())[which] +
         offset_of(operands_[which].batch, index);
}

void TileEpilogue::start_matrix(const Arguments& arguments, std::int64_t index) const {
  auto* const pointers = as<std::byte*>(arguments.scratch + pointers_);
  for (std::size_t i = 0; i < operands_.size(); ++i) {
    const Operand& operand = operands_[i];
    std::byte* const given = operand_at(arguments, i, index);
    pointers[i] = operand.copy ? arguments.scratch + operand.staged : given;
    if (operand.copy && i + 1 < operands_.size()) (*operand.copy)(given, pointers[i]);
  }
  run(Varies::Never,
      {.scratch = arguments.scratch, .rows = tile_rows_, .columns = width_, .width = width_});
}

void TileEpilogue::start_columns(Tile tile) const {
  tile.rows = tile_rows_;
  run(Varies::ByColumn, tile);
}

void TileEpilogue::finish_matrix(const Arguments& arguments, std::int64_t index) const {
  const Operand& result = operands_.back();
  if (!result.copy) return;
  (*result.copy)(arguments.scratch + result.staged,
                 operand_at(arguments, operands_.size() - 1, index));
}

}  // namespace braid::cpu
