#include <braid/ir/compose/windows.h>
#include <braid/ir/operators/windows.h>
#include <braid/ir/region.h>
#include <braid/ir/training/rules/rules.h>

#include <algorithm>
#include <functional>

namespace braid::training {
namespace {

using Window = std::vector<WindowAxis>;

/// Where tap `tap` of window `output` lies in the input. Outside it is padding.
std::int64_t position_of(const WindowAxis& axis, std::int64_t output, std::int64_t tap) {
  return output * axis.stride + tap * axis.dilation - axis.before;
}

/// `x` as [N, C, output 1, tap 1, output 2, tap 2, ...]. Padding lies outside x.
View as_windows(const View& x, const Window& window) {
  View windows = select_axes(x, {0, 1});
  for (std::size_t i = 0; i < window.size(); ++i) {
    const std::int64_t stride = x.strides[2 + i];
    windows.shape.insert(windows.shape.end(), {window[i].output, window[i].window});
    windows.strides.insert(windows.strides.end(),
                           {stride * window[i].stride, stride * window[i].dilation});
    windows.offset -= stride * window[i].before;
  }
  return windows;
}

/// A value for each window, with an axis of size 1 for the taps.
Value for_all_taps(Value result) {
  for (std::int64_t axis = result.rank(); axis > 2; --axis) result = result.unsqueeze(axis);
  return result;
}

/// Gives x the part of `shares` that lies inside it. Where windows overlap or hold padding, the
/// taps go one at a time.
void give_windows(const Backward& backward, const Window& window, const View& windows,
                  const Value& shares, std::size_t spatial = 0) {
  if (spatial == window.size()) return backward.give(0, windows, shares);
  const WindowAxis& axis = window[spatial];
  const auto outputs = static_cast<std::int64_t>(2 + 2 * spatial);
  if (axis.before == 0 && position_of(axis, axis.output - 1, axis.window - 1) < axis.input &&
      is_injective(select_axes(windows, {outputs, outputs + 1}))) {
    return give_windows(backward, window, windows, shares, spatial + 1);
  }
  for (std::int64_t tap = 0; tap < axis.window; ++tap) {
    std::int64_t first = 0;
    std::int64_t end = axis.output;
    while (first < end && position_of(axis, first, tap) < 0) ++first;
    while (first < end && position_of(axis, end - 1, tap) >= axis.input) --end;
    if (first == end) continue;
    give_windows(backward, window,
                 slice(slice(windows, outputs, first, end - first), outputs + 1, tap, 1),
                 shares.slice(outputs, first, end).slice(outputs + 1, tap, tap + 1), spatial + 1);
  }
}

void give_windows(const Backward& backward, const Window& window, const Term& shares) {
  const View windows = as_windows(backward.instruction.inputs[0], window);
  const DType dtype = backward.adjoints.type_for(backward.instruction.inputs[0]);
  give_windows(backward, window, windows, compute(shares, dtype).broadcast_to(windows.shape));
}

/// A table [outputs, taps] of one spatial axis, ready to broadcast to the windows.
Value axis_table(Builder& builder, const Window& window, std::size_t spatial, DType dtype,
                 std::int64_t taps,
                 const std::function<std::int64_t(std::int64_t, std::int64_t)>& entry) {
  Shape shape(2 * (window.size() - spatial), 1);
  shape[0] = window[spatial].output;
  shape[1] = taps;
  std::vector<std::int64_t> entries;
  for (std::int64_t i = 0; i < shape[0] * taps; ++i) entries.push_back(entry(i / taps, i % taps));
  return builder.constant(Array::from_integers({dtype, shape}, entries));
}

void of_max_pool(const Backward& backward) {
  Builder& builder = backward.builder();
  const Window window = window_of(backward.instruction);
  const Value winners =
      builder.call(op::arg_max_pool, {backward.input(0)}, backward.instruction.attributes)[0];
  Term position = 0;
  for (std::size_t i = 0; i < window.size(); ++i) {
    const Term own =
        axis_table(builder, window, i, DType::Int64, window[i].window,
                   [&](auto output, auto tap) { return position_of(window[i], output, tap); });
    position = i == 0 ? own : position * static_cast<double>(window[i].input) + own;
  }
  give_windows(backward, window,
               where(equal(for_all_taps(winners), position), for_all_taps(backward.gradient), 0));
}

void of_avg_pool(const Backward& backward) {
  const Window window = window_of(backward.instruction);
  const bool is_padded = attribute(backward.instruction, attr::count_padding);
  Term share = for_all_taps(backward.gradient);
  for (std::size_t i = 0; i < window.size(); ++i) {
    const WindowAxis& axis = window[i];
    share = share /
            axis_table(backward.builder(), window, i, backward.wide(), 1, [&](auto output, auto) {
              std::int64_t count = 0;
              for (std::int64_t tap = 0; tap < axis.window; ++tap) {
                const std::int64_t at = position_of(axis, output, tap);
                if (is_padded ? at < axis.input + axis.after : at >= 0 && at < axis.input) ++count;
              }
              return std::max<std::int64_t>(count, 1);
            });
  }
  give_windows(backward, window, share);
}

/// The transposed convolution of the gradient, padded so that it has the input's size.
void give_conv_input(const Backward& backward, const Window& window, const Value& sums) {
  compose::Window lists;
  for (const WindowAxis& axis : window) {
    lists.size.push_back(axis.window);
    lists.strides.push_back(axis.stride);
    lists.dilations.push_back(axis.dilation);
    lists.before.push_back(axis.before);
    lists.after.push_back(position_of(axis, axis.output - 1, axis.window - 1) + 1 - axis.input);
  }
  const std::int64_t groups = attribute(backward.instruction, attr::groups);
  backward.give(0, compose::convolve_transposed(sums, backward.input(1), {}, lists, groups));
}

/// For each group, the product of the gradient and a matrix that has a row for each window.
void give_conv_weights(const Backward& backward, Window window, const Value& sums) {
  Builder& builder = backward.builder();
  const std::int64_t groups = attribute(backward.instruction, attr::groups);
  Shape before(2, 0);
  Shape after(2, 0);
  Axes outputs;  // Of [N, group, channel, output 1, tap 1, ...].
  Axes taps;
  for (std::int64_t i = 0; i < std::ssize(window); ++i) {
    before.push_back(std::exchange(window[i].before, 0));
    after.push_back(window[i].after);
    outputs.push_back(3 + 2 * i);
    taps.push_back(4 + 2 * i);
  }
  // Of [N, group, channel, output 1, ...], and of [group, filter, channel, tap 1, ...].
  const Axes spatial = compose::axes_from(3, 3 + std::ssize(window));

  const Value x = backward.input(0);
  const Value padded = compose::pad(x, before, after, compose::scalar_like(x, 0));
  const std::int64_t count = sums.view().size() / sums.size(1);
  const Value rows = split_axis({builder, as_windows(padded.view(), window)}, 1, groups)
                         .permute(join({{1, 0}, outputs, taps, {2}}))
                         .reshape({groups, count, -1});
  const Value left =
      split_axis(sums, 1, groups).permute(join({{1, 2, 0}, spatial})).reshape({groups, -1, count});
  const View region =
      split_axis(backward.input(1), 0, groups).permute(join({{0, 1}, spatial, {2}})).view();
  const Value result =
      builder.buffer({backward.adjoints.type_for(region), {groups, left.size(1), rows.size(2)}});
  builder.call_into(op::matmul, {left, rows}, {result});
  backward.give(1, region, result.reshape(region.shape));
}

void of_conv(const Backward& backward) {
  const Window window = window_of(backward.instruction);
  const Value sums = through_epilogue(backward);
  if (backward.wants(0)) give_conv_input(backward, window, sums);
  if (backward.wants(1)) give_conv_weights(backward, window, sums);
}

}  // namespace

Rules window_rules() {
  return {{op::conv, of_conv}, {op::max_pool, of_max_pool}, {op::avg_pool, of_avg_pool}};
}

}  // namespace braid::training
