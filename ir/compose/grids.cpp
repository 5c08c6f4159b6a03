#include <braid/ir/compose/arithmetic.h>
#include <braid/ir/compose/grids.h>
#include <braid/ir/compose/movement.h>

#include <optional>

namespace braid::compose {
namespace {

Value number_list(const Value& model, const std::vector<double>& numbers) {
  return model.builder().constant(
      Array::from_doubles({model.dtype(), {std::ssize(numbers)}}, numbers));
}

/// Keys' kernel with the parameter -0.75, up to a distance of 2.
Value cubic_weight(const Value& distance) {
  constexpr double a = -0.75;
  const Value near = (distance * (a + 2) + -(a + 3)) * distance * distance + 1;
  const Value far = ((distance * a + -5 * a) * distance + 8 * a) * distance + -4 * a;
  return where(elementwise(op::less_equal, {distance, scalar_like(distance, 1)}), near, far);
}

Value reflected(const Value& pixels, double size, bool aligns_corners) {
  const double period = aligns_corners ? 2 * (size - 1) : 2 * size;
  if (period == 0) return pixels;
  const Value phase = elementwise(op::mod, {pixels, scalar_like(pixels, period)});
  const Value back = scalar_like(pixels, aligns_corners ? period : period - 1) - phase;
  return elementwise(op::minimum, {phase, back});
}

/// The pixels that each position reads along one axis, as [taps, N, results...].
struct Taps {
  Value indices;
  std::optional<Value> weights, is_inside;
};

Taps taps_at(const Value& in_pixels, std::int64_t length, GridFilter filter, GridPadding padding,
             bool aligns_corners) {
  const auto size = static_cast<double>(length);
  const Value positions = in_pixels.unsqueeze(0);
  Value pixels = elementwise(filter == GridFilter::Nearest ? op::round : op::floor, {positions});
  std::optional<Value> weights, is_inside;
  if (filter != GridFilter::Nearest) {
    const bool is_cubic = filter == GridFilter::Cubic;
    const std::vector<double> steps = is_cubic ? std::vector{-1., 0., 1., 2.} : std::vector{0., 1.};
    const Value offsets = along_axis(number_list(pixels, steps), 0, pixels.rank());
    const Value distance = elementwise(op::abs, {positions - pixels - offsets});
    weights = is_cubic ? cubic_weight(distance) : scalar_like(distance, 1) - distance;
    pixels = pixels + offsets;
  }
  if (padding == GridPadding::Reflection) pixels = reflected(pixels, size, aligns_corners);
  const Value nearest = clamp(pixels, 0, size - 1);
  if (padding == GridPadding::Zeros) is_inside = elementwise(op::equal, {pixels, nearest});
  return {cast(nearest, DType::Int64), weights, is_inside};
}

/// [N, results..., C]. One gather, with an axis for each axis's taps, takes whole rows of channels.
Value blend(const Value& x, const std::vector<Taps>& taps) {
  const auto axes = std::ssize(taps);
  std::vector<Value> indices = {along_axis(iota(x.builder(), x.size(0)), 0, axes + 1)};
  for (std::int64_t axis = 0; axis < axes; ++axis)
    indices.push_back(insert_axes(taps[axis].indices, 1, axes - 1 - axis));
  Value values = index_axes(move_axis(x, 1, -1), all_axes(axes + 1), indices);
  for (const Taps& each : taps) {
    const auto term = [&](std::int64_t tap) {
      const auto at_tap = [&](const Value& all) { return all.select(0, tap).unsqueeze(-1); };
      Value value = values.select(0, tap);
      if (each.weights) value = as_real(value) * at_tap(*each.weights);
      return each.is_inside ? where(at_tap(*each.is_inside), value, scalar_like(value, 0)) : value;
    };
    Value sum = term(0);
    for (std::int64_t tap = 1; tap < values.size(0); ++tap) sum = sum + term(tap);
    values = sum;
  }
  return values;
}

/// With its channels last, for `blend`, and a border of zeros that stands for all that is outside.
Value framed(const Value& x) {
  const Value pixels = move_axis(x, 1, -1), dense = x.builder().buffer(pixels.view().type());
  x.builder().assign(dense, pixels);
  const Shape border = join({{0}, Shape(x.rank() - 2, 1), {0}});
  return move_axis(pad(dense, border, border, scalar_like(x, 0)), -1, 1);
}

}  // namespace

Value grid_sample(const Value& x, const Value& grid, GridFilter filter, GridPadding padding,
                  bool aligns_corners) {
  constexpr std::int64_t most_axes = 3;
  const std::int64_t axes = x.rank() - 2;
  BRAID_REQUIRE(axes > 0 && grid.rank() == x.rank() && grid.size(0) == x.size(0) &&
                    grid.size(-1) == axes && element_count(part(x.shape(), 2)) > 0,
                "a grid of {} cannot sample images of {}", to_string(grid.shape()),
                to_string(x.shape()));
  if (axes > most_axes)
    fail<UnsupportedError>("{} spatial axes are more than the {} supported", axes, most_axes);

  std::vector<Taps> taps;
  for (std::int64_t axis = 0; axis < axes; ++axis) {
    const auto size = static_cast<double>(x.size(2 + axis));
    const Value shifted = as_real(grid.select(-1, axes - 1 - axis)) + 1;
    const Value in_pixels =
        aligns_corners ? shifted * 0.5 * (size - 1) : (shifted * size + -1) * 0.5;
    taps.push_back(taps_at(in_pixels, x.size(2 + axis), filter, padding, aligns_corners));
  }
  return move_axis(cast(blend(x, taps), x.dtype()), -1, 1);
}

/// A tap at a time, since the samples of all of them would take that many times the memory.
Value convolve_deformed(const Value& x, const Value& weights, const std::optional<Value>& bias,
                        const Deformation& deformation, const Window& window, std::int64_t groups) {
  const auto axes = static_cast<std::int64_t>(window.rank());
  const std::int64_t batch = x.size(0), count = element_count(window.size),
                     parts = deformation.groups;
  BRAID_REQUIRE(parts > 0 && x.size(1) % parts == 0 && element_count(part(x.shape(), 1)) > 0,
                "images of {} cannot have {} groups of offsets", to_string(x.shape()), parts);
  Shape results;
  for (std::int64_t i = 0; i < axes; ++i) {
    const std::int64_t travel =
        window.before[i] + x.size(2 + i) + window.after[i] - window.reach(i);
    BRAID_REQUIRE(travel >= 0, "the window does not fit images of {}", to_string(x.shape()));
    results.push_back(travel / window.strides[i] + 1);
  }
  const auto by_tap = [&](const Value& all, std::int64_t each, std::string_view what) {
    require_shape(all, join({{batch, element_count({parts, count, each})}, results}), what);
    return widen(all).reshape(join({{batch * parts, count, each}, results}));
  };
  const Value offsets = by_tap(deformation.offsets, axes, "the offsets");
  const std::optional<Value> mask =
      deformation.mask ? std::optional(by_tap(*deformation.mask, 1, "the mask")) : std::nullopt;
  const Value images =
      framed(x.reshape(join({{batch * parts, x.size(1) / parts}, part(x.shape(), 2)})));
  const Value filters =
      widen(weights).reshape(join({part(weights.shape(), 0, 2), {count}, Shape(axes, 1)}));
  const Window point = {Shape(axes, 1), Shape(axes, 1), Shape(axes, 1), Shape(axes), Shape(axes)};

  std::optional<Value> sum;
  for (std::int64_t tap = 0; tap < count; ++tap) {
    check_growth(x.builder());
    std::vector<Taps> around;
    for (std::int64_t i = 0; i < axes; ++i) {
      const std::int64_t step = tap / element_count(part(window.size, i + 1)) % window.size[i];
      const Value plain = cast(iota(x.builder(), results[i]), offsets.dtype()) *
                              static_cast<double>(window.strides[i]) +
                          static_cast<double>(1 + step * window.dilations[i] - window.before[i]);
      const Value moved = offsets.select(1, tap).select(1, i) + along_axis(plain, 1 + i, 1 + axes);
      // An infinite position would have no weights. Beyond these bounds, both taps are the frame.
      const std::int64_t length = images.size(2 + i);
      around.push_back(taps_at(clamp(moved, -1, static_cast<double>(length)), length,
                               GridFilter::Linear, GridPadding::Border, true));
    }
    Value samples = move_axis(blend(images, around), -1, 1);
    if (mask) samples = samples * mask->select(1, tap);
    const Value term =
        convolve(samples.reshape(join({part(x.shape(), 0, 2), results})), filters.select(2, tap),
                 bias && tap == 0 ? std::optional(widen(*bias)) : std::nullopt, point, groups);
    sum = sum ? *sum + term : term;
  }
  return cast(sum.value(), x.dtype());
}

Value affine_grid(const Value& theta, const Shape& spatial, bool aligns_corners) {
  const auto axes = std::ssize(spatial);
  require_rank(theta, 3, "the matrices");
  require_shape(theta, {theta.size(0), axes, axes + 1}, "the matrices");
  const Value matrices = insert_axes(widen(theta), 1, axes);
  Value grid = matrices.select(-1, axes);
  for (std::int64_t axis = 0; axis < axes; ++axis) {
    const auto size = static_cast<double>(spatial[axis]);
    BRAID_REQUIRE(size >= 0, "an image cannot be {}", to_string(spatial));
    check_table_size(size);
    std::vector<double> centres(spatial[axis]);
    for (std::size_t i = 0; i < centres.size() && size > 1; ++i)
      centres[i] = (2 * static_cast<double>(i) + 1 - size) / (aligns_corners ? size - 1 : size);
    grid = grid + matrices.select(-1, axes - 1 - axis) *
                      along_axis(number_list(grid, centres), 1 + axis, axes + 2);
  }
  return cast(grid, theta.dtype());
}

}  // namespace braid::compose
