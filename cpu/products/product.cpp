#include <braid/cpu/costs.h>
#include <braid/cpu/products/even_parts.h>
#include <braid/cpu/products/product.h>
#include <braid/cpu/simd/amx.h>
#include <braid/ir/interrupt.h>
#include <braid/ir/operators/matmul.h>

#include <algorithm>

namespace braid::cpu {
namespace {

using Loop = Product::Loop;

constexpr std::int64_t two_tiles = 2 * Block::tile_rows;
constexpr std::int64_t most_tile_terms = 512;
static_assert(most_tile_terms <= amx::most_terms);

BlockLoop find_loop(const Product::Form& form, const RightFactor& b) {
  if (b.widening_tiles() != nullptr) return b.widening_tiles();
  const BlockLoops& loops = *form.arithmetic.loops;
  if (form.loop == Loop::Tiles) return loops.tiles;
  return form.loop == Loop::Dots ? loops.dots : loops.depthwise;
}

std::int64_t choose_block_columns(const Product::Form& form) {
  // A depthwise convolution has few weights, and should go through its pixels as they lie.
  const std::int64_t most = form.loop == Loop::Dots    ? 8
                            : form.loop == Loop::Tiles ? panel_columns
                                                       : 1024;
  return std::min({most, form.b.panel_columns, std::max<std::int64_t>(form.columns, 1)});
}

std::int64_t choose_group_columns(std::int64_t band_rows, std::int64_t block_columns) {
  constexpr std::int64_t most_sums = 1 << 16;
  return std::max<std::int64_t>(most_sums / band_rows / block_columns, 1) * block_columns;
}

Lines from_column(Lines lines, std::int64_t bytes) {
  if (lines.data != nullptr) lines.data += bytes;
  return lines;
}

}  // namespace

Loop Product::choose_loop(const View& a, const View& b) {
  const bool is_thin = std::min(a.shape.end()[-2], b.shape.back()) <= few_rows;
  const bool lies_by_columns = b.strides.end()[-2] == 1 && a.shape.back() > 1;
  return is_thin && lies_by_columns && is_floating(a.dtype) ? Loop::Dots : Loop::Tiles;
}

Product::Product(Kernel& kernel, const Form& form)
    : a_stride_(form.a_stride * width_of(form.arithmetic.factors)),
      a_step_(form.a_step * width_of(form.arithmetic.sums)),
      is_depthwise_(form.loop == Loop::Depthwise),
      columns_(form.columns),
      depth_(form.depth),
      tap_terms_(form.tap_terms),
      terms_per_lane_(form.arithmetic.terms_per_lane()),
      sum_bytes_(width_of(form.arithmetic.sums)),
      band_rows_(even_part(form.rows, form.most_band_rows, two_tiles)),
      block_terms_(even_part(depth_, form.loop == Loop::Dots ? 4096 : most_tile_terms, 16)),
      block_columns_(choose_block_columns(form)),
      group_columns_(choose_group_columns(band_rows_, block_columns_)),
      b_(kernel, form.b,
         {.arithmetic = form.arithmetic,
          .by_columns = form.loop == Loop::Dots,
          .is_reread = form.loop == Loop::Tiles && form.rows > 2 * two_tiles,
          .has_few_tiles = form.loop == Loop::Tiles && form.rows <= 2 * two_tiles,
          .columns = columns_,
          .block_terms = block_terms_,
          .block_columns = block_columns_}),
      loop_(find_loop(form, b_)),
      keeps_b_(form.keeps_b && !b_.is_direct() && form.rows > band_rows_),
      clamp_(as_clamp(form.activation)) {
  if (!clamp_) activation_.emplace(kernel, form.activation);
  const std::int64_t blocks =
      keeps_b_ ? parts_of(depth_, block_terms_) * parts_of(columns_, block_columns_) : 1;
  if (!b_.is_direct()) room_ = kernel.reserve(blocks * b_.block_bytes(), DType::UInt8);
  const std::int64_t fetches = keeps_b_ ? 1 : parts_of(form.rows, band_rows_);
  cost_us_ = product_cost_us(form, b_.is_direct() ? 0 : fetches);
}

Extent Product::extent_at(std::int64_t term, std::int64_t column, std::int64_t columns) const {
  return {term, std::min(block_terms_, depth_ - term), column,
          std::min(block_columns_, columns - column)};
}

std::byte* Product::room_for(const Extent& extent, std::byte* scratch) const {
  if (!keeps_b_) return scratch + room_;
  const std::int64_t index = extent.first_term / block_terms_ * parts_of(columns_, block_columns_) +
                             extent.first_column / block_columns_;
  return scratch + room_ + index * b_.block_bytes();
}

void Product::keep(const std::byte* b, std::byte* scratch) const {
  for (std::int64_t term = 0; keeps_b_ && term < depth_; term += block_terms_) {
    for (std::int64_t column = 0; column < columns_; column += block_columns_) {
      const Extent extent = extent_at(term, column, columns_);
      static_cast<void>(b_.fetch(b, extent, room_for(extent, scratch), scratch));
    }
  }
}

void Product::run_band(const Operands& operands) const {
  constexpr double long_us = 1000;
  const std::int64_t columns = operands.columns;
  for (std::int64_t group = 0; group < columns; group += group_columns_) {
    const std::int64_t end = std::min(columns, group + group_columns_);
    for (Extent extent = extent_at(0, group, columns); extent.first_column < end;) {
      if (cost_us_ > long_us) check_interrupt();
      // Across the group, then down its terms, and then on to the next group.
      const std::int64_t across = extent.first_column + extent.columns;
      const std::int64_t down = extent.first_term + extent.terms;
      const Extent next = across < end    ? extent_at(extent.first_term, across, columns)
                          : down < depth_ ? extent_at(down, group, columns)
                                          : extent_at(0, end, columns);
      run_block(operands, extent, next);
      extent = next;
    }
    if (!activation_) continue;
    activation_->apply(as<float>(operands.c) + group, operands.rows, end - group,
                       operands.c_stride / sum_bytes_, operands.scratch);
  }
}

void Product::run_block(const Operands& operands, const Extent& extent, const Extent& next) const {
  std::byte* const scratch = operands.scratch;
  const std::int64_t offset = extent.first_column * sum_bytes_;
  Block block = {operands.rows, extent.columns, extent.terms / terms_per_lane_};
  block.a_step = a_step_;
  if (tap_terms_ > 0) {
    block.taps = operands.taps + extent.first_term / tap_terms_;
    block.taps_per_row = depth_ / tap_terms_;
    block.tap_offset =
        is_depthwise_ ? offset : extent.first_term % tap_terms_ / terms_per_lane_ * a_step_;
    block.tap_bytes = tap_terms_ / terms_per_lane_ * a_step_;
  } else {
    block.a = {operands.a + extent.first_term / terms_per_lane_ * a_step_, a_stride_};
  }
  block.c = operands.c + offset;
  block.c_stride = operands.c_stride;
  if (extent.first_term > 0) block.addends[0] = {block.c, block.c_stride};
  if (extent.first_term + extent.terms == depth_) {
    block.addends[1] = from_column(operands.bias, offset);
    block.addends[2] = from_column(operands.residual, offset);
    block.clamp = clamp_.value_or(Clamp{});
  }
  if (keeps_b_) {
    block.b = {room_for(extent, scratch), b_.line_bytes()};
    block.next = {room_for(next, scratch), b_.line_bytes()};
    block.next_lines = next.columns > 0 ? next.terms : 0;
    block.next_line_bytes = b_.line_bytes();
  } else {
    block.b = b_.fetch(operands.b, extent, scratch + room_, scratch);
    if (next.columns > 0) b_.announce(operands.b, next, block);
  }
  loop_(block);
}

}  // namespace braid::cpu
