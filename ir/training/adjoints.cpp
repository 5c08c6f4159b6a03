#include <braid/ir/element.h>
#include <braid/ir/flag_set.h>
#include <braid/ir/passes/carry_over.h>
#include <braid/ir/region.h>
#include <braid/ir/training/adjoints.h>
#include <braid/ir/training/term.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

namespace braid::training {
namespace {

TensorType tensor_type(const Builder& builder, const View& region) {
  return builder.program().tensors[region.tensor].type;
}

/// The view of `dense`, a whole tensor, that matches `region` of a tensor of the same shape.
Value at(const Value& dense, View region) {
  region.tensor = dense.view().tensor;
  region.dtype = dense.dtype();
  return {dense.builder(), std::move(region)};
}

/// Equal for the views of one tensor that have the `same_elements`.
std::tuple<std::int64_t, Shape, Strides> key_of(View view) {
  for (std::int64_t axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] == 1) view.strides[axis] = 0;
  }
  return {view.offset, std::move(view.shape), std::move(view.strides)};
}

bool is_repeated(const View& view, std::int64_t axis) {
  return view.strides[axis] == 0 && view.shape[axis] > 1;
}

}  // namespace

DType Adjoints::type_for(const View& region) const {
  const bool is_summed = distinct_elements(region) < region.size();
  return is_summed || parameters_.contains(region.tensor) ? arithmetic_type(region.dtype)
                                                          : region.dtype;
}

void Adjoints::add(View region, Value gradient) {
  if (region.size() == 0) return;
  Axes repeated;
  for (std::int64_t axis = 0; axis < region.rank(); ++axis) {
    if (is_repeated(region, axis)) {
      repeated.push_back(axis);
      region.shape[axis] = 1;
    } else if (region.strides[axis] < 0) {
      region = slice(region, axis, region.shape[axis] - 1, region.shape[axis], -1);
      gradient = gradient.flip(axis);
    }
  }
  if (!repeated.empty()) gradient = sum(gradient, repeated, type_for(region));
  if (is_injective(region)) {
    entries_[region.tensor].pending.push_back({region, gradient});
    return;
  }
  // Windows that overlap are taken apart along their shortest axis.
  const auto length = [](std::int64_t size) { return size > 1 ? size : INT64_MAX; };
  const std::int64_t axis =
      std::ranges::min_element(region.shape, {}, length) - region.shape.begin();
  for (std::int64_t i = 0; i < region.shape[axis]; ++i)
    add(slice(region, axis, i, 1), gradient.slice(axis, i, i + 1));
}

Value Adjoints::total(const View& region) {
  Entry& entry = entries_.at(region.tensor);
  settle(entry);
  return in_terms_of(region, *entry.total);
}

/// May lay `whole` out anew, as its tensor is.
Value Adjoints::in_terms_of(const View& region, Share& whole) {
  Builder& builder = whole.gradient.builder();
  if (same_elements(region, whole.region)) return whole.gradient;
  if (auto view = passes::carry_over(region, whole.region, whole.gradient.view()))
    return {builder, *view};
  const TensorType type = tensor_type(builder, region);
  const Value dense = builder.buffer({whole.gradient.dtype(), type.shape});
  builder.assign(at(dense, whole.region), whole.gradient);
  whole = {whole_view(region.tensor, type), dense};
  return at(dense, region);
}

/// The two must have the same region, or both be whole.
void Adjoints::merge(Share& into, Share other) const {
  const Value addend = in_terms_of(into.region, other);
  into.gradient = compute(Term(into.gradient) + addend, type_for(into.region));
}

/// Whether the regions of `parts` name each element of `whole` exactly once.
bool Adjoints::tile(const std::vector<Share>& parts, const View& whole) {
  std::int64_t covered = 0;
  for (const Share& part : parts) covered += part.region.size();
  if (covered != whole.size()) return false;
  FlagSet named(whole.size());
  for (const Share& part : parts) {
    for_each_run(footprint(part.region),
                 [&](std::int64_t offset, std::int64_t length) { named.set(offset, length); });
  }
  return named.has_all(0, whole.size());
}

/// Adds the pending shares to the total.
void Adjoints::settle(Entry& entry) const {
  const std::vector<Share> shares = std::exchange(entry.pending, {});
  if (shares.empty()) return;
  if (entry.is_accumulator) return accumulate(entry, shares);

  Builder& builder = shares[0].gradient.builder();
  const View whole = whole_view(shares[0].region.tensor, tensor_type(builder, shares[0].region));
  const auto add_whole = [&](const Share& share) {
    if (entry.total) return merge(*entry.total, share);
    entry.total = share;
  };
  std::vector<Share> parts;
  std::map<std::tuple<std::int64_t, Shape, Strides>, std::size_t> part_at;
  for (const Share& share : shares) {
    if (share.region.size() == whole.size()) {
      add_whole(share);
    } else if (const auto [twin, is_new] = part_at.try_emplace(key_of(share.region), parts.size());
               is_new) {
      parts.push_back(share);
    } else {
      merge(parts[twin->second], share);
    }
  }
  if (parts.empty()) return;

  if (!tile(parts, whole)) return accumulate(entry, parts);
  // Passes let the parts' producers write here themselves.
  const Value joined = builder.buffer({type_for(whole), whole.shape});
  for (const Share& part : parts) builder.assign(at(joined, part.region), part.gradient);
  add_whole({whole, joined});
}

void Adjoints::accumulate(Entry& entry, const std::vector<Share>& shares) {
  Builder& builder = shares[0].gradient.builder();
  if (!entry.is_accumulator) {
    const TensorType type = tensor_type(builder, shares[0].region);
    const Value sums = builder.mutable_buffer({arithmetic_type(type.dtype), type.shape});
    if (entry.total) {
      builder.assign(at(sums, entry.total->region), entry.total->gradient);
    } else {
      builder.assign(sums, builder.scalar(0, sums.dtype()));
    }
    entry.total = {whole_view(shares[0].region.tensor, type), sums};
    entry.is_accumulator = true;
  }
  for (const Share& share : shares) {
    const Value place = at(entry.total->gradient, share.region);
    builder.call_into(op::add, {place, share.gradient}, {place});
  }
}

}  // namespace braid::training
