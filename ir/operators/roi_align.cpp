// See roi_align.h.

#include <braid/ir/operators/definitions.h>
#include <braid/ir/operators/roi_align.h>
#include <braid/ir/require.h>

#include <algorithm>

namespace braid {
namespace {

std::vector<TensorType> infer_roi_align(const Instruction& instruction) {
  constexpr std::int64_t longest_side = 1 << 24, most_samples = 1024;
  const auto is_side = [](std::int64_t size) { return size > 0 && size <= longest_side; };
  const View& x = instruction.inputs[0];
  const View& boxes = instruction.inputs[roi::boxes];
  BRAID_REQUIRE(x.rank() == 4 && is_floating(x.dtype) && is_side(x.shape[2]) && is_side(x.shape[3]),
                "the images must be floats [N, C, H, W] with sides from 1 to 2^24, not {}",
                to_string(x.type()));
  BRAID_REQUIRE(boxes.rank() == 2 && boxes.shape[1] == 4 && is_floating(boxes.dtype),
                "the boxes must be floats [R, 4], not {}", to_string(boxes.type()));
  const TensorType images{DType::Int64, {boxes.shape[0]}};
  BRAID_REQUIRE(instruction.inputs[roi::images].type() == images,
                "the numbers of the boxes' images must be {}, not {}", to_string(images),
                to_string(instruction.inputs[roi::images].type()));
  const Shape window = attribute(instruction, attr::window);
  BRAID_REQUIRE(window.size() == 2 && std::ranges::all_of(window, is_side),
                "the window must be two sizes from 1 to 2^24, not {}", to_string(window));
  const std::int64_t samples = attribute(instruction, attr::samples);
  BRAID_REQUIRE(samples >= 0 && samples <= most_samples,
                "the samples along a bin's side must be from 0 to {}, not {}", most_samples,
                samples);
  return {{x.dtype, {boxes.shape[0], x.shape[1], window[0], window[1]}}};
}

double count_operations(const Instruction& instruction) {
  const auto samples = static_cast<double>(attribute(instruction, attr::samples));
  return 8 * (samples > 0 ? samples * samples : 4) *
         static_cast<double>(instruction.outputs[0].size());
}

}  // namespace

// clang-format off
const Operator definitions::roi_align =
    {RoiAlign, 3, 3, {attr::window, attr::scale, attr::samples, attr::aligned, attr::takes_maximum},
     Sensitive, Steady, NoRule, infer_roi_align, count_operations};
// clang-format on

}  // namespace braid
