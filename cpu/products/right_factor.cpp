#include <braid/cpu/products/right_factor.h>

#include <algorithm>

namespace braid::cpu {
namespace {

/// Lines that are a multiple of this apart fall in so few of the cache's sets that they evict each
/// other.
constexpr std::int64_t conflicting_bytes = 1024;

/// They give the same bits as tiles that read a widened block, so slices need not agree on this.
BlockLoop find_widening_tiles(const FactorLayout& layout, const RightFactor::Use& use) {
  const bool fits = use.has_few_tiles && use.arithmetic.factors == DType::Float32 &&
                    layout.column_stride == 1 && use.columns % HalfLoops::column_grain == 0 &&
                    use.block_columns % HalfLoops::column_grain == 0;
  const HalfLoops* const loops = fits ? find_half_loops(layout.dtype) : nullptr;
  return loops != nullptr ? loops->tiles : nullptr;
}

}  // namespace

RightFactor::RightFactor(Kernel& kernel, const FactorLayout& layout, const Use& use)
    : layout_(layout),
      stored_bytes_(width_of(layout.dtype)),
      held_bytes_(width_of(use.arithmetic.factors)),
      terms_per_lane_(use.arithmetic.terms_per_lane()),
      lies_by_columns_(use.by_columns || (layout.term_stride == 1 && layout.column_stride != 1)),
      widening_tiles_(find_widening_tiles(layout, use)),
      converts_((layout.dtype != use.arithmetic.factors && widening_tiles_ == nullptr) ||
                (lies_by_columns_ ? layout.term_stride : layout.column_stride) != 1),
      convert_(find_mover(layout.dtype, use.arithmetic.factors)),
      line_bytes_((use.by_columns ? use.block_terms : use.block_columns * terms_per_lane_) *
                  held_bytes_),
      block_bytes_(use.block_terms * use.block_columns * held_bytes_) {
  if (use.by_columns) return;
  const BlockLoops& loops = *use.arithmetic.loops;
  rearrange_ = lies_by_columns_ ? loops.transpose : loops.interleave;
  if (rearrange_ == nullptr) {
    converts_ |= use.is_reread && layout.term_stride * stored_bytes_ % conflicting_bytes == 0;
  } else if (converts_) {
    converted_ = kernel.reserve(block_bytes_, DType::UInt8);
  }
}

const std::byte* RightFactor::address_of(const std::byte* b, const Extent& extent) const {
  const std::int64_t offset = extent.first_term * layout_.term_stride +
                              extent.first_column / layout_.panel_columns * layout_.panel_stride +
                              extent.first_column % layout_.panel_columns * layout_.column_stride;
  return b + offset * stored_bytes_;
}

Lines RightFactor::fetch(const std::byte* b, const Extent& extent, std::byte* room,
                         std::byte* scratch) const {
  if (extent.terms == 0) return {};
  Tile::Axis inner = {extent.columns, layout_.column_stride};
  Tile::Axis outer = {extent.terms, layout_.term_stride};
  if (lies_by_columns_) std::swap(inner, outer);
  Lines lines = {address_of(b, extent), outer.from * stored_bytes_};
  if (converts_) {
    std::byte* const to = rearrange_ == nullptr ? room : scratch + converted_;
    outer.to = rearrange_ == nullptr ? line_bytes_ / held_bytes_ : inner.size;
    convert_(lines.data, to, {inner, outer});
    lines = {to, outer.to * held_bytes_};
  }
  if (rearrange_ == nullptr) return lines;
  // A column's neighbouring terms are already whole lanes.
  rearrange_(lines, outer.size, inner.size / (lies_by_columns_ ? terms_per_lane_ : 1), room,
             line_bytes_);
  return {room, line_bytes_};
}

void RightFactor::announce(const std::byte* b, const Extent& extent, Block& block) const {
  if (layout_.column_stride != 1 || layout_.term_stride <= 0 || extent.terms == 0) return;
  block.next = {address_of(b, extent), layout_.term_stride * stored_bytes_};
  block.next_lines = extent.terms;
  block.next_line_bytes = extent.columns * stored_bytes_;
}

}  // namespace braid::cpu
