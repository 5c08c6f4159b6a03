#include <braid/ir/key.h>
#include <braid/ir/weights.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <unordered_map>
#include <utility>

namespace braid {

/// What the arrays of one weight share: its elements, or the way to make them.
class WeightElements {
 public:
  WeightElements(std::shared_ptr<WeightRecord> record, std::function<Array()> make)
      : record_(std::move(record)), make_(std::move(make)) {}

  [[nodiscard]] static WeightElements* of(const Array& array) { return array.weight_.get(); }

  [[nodiscard]] static Array to_array(TensorType type, std::shared_ptr<WeightElements> elements) {
    Array array(std::move(type), nullptr);
    array.weight_ = std::move(elements);
    return array;
  }

  [[nodiscard]] WeightRecord& record() const { return *record_; }

  const Array& load() {
    if (is_loaded_.load(std::memory_order_acquire)) return value_;
    const std::scoped_lock lock(mutex_);
    if (make_) {
      value_ = make_();
      make_ = nullptr;  // It holds the sources.
      is_loaded_.store(true, std::memory_order_release);
    }
    return value_;
  }

 private:
  std::shared_ptr<WeightRecord> record_;
  std::mutex mutex_;
  std::atomic<bool> is_loaded_ = false;
  std::function<Array()> make_;
  Array value_;
};

/// What is known of a weight, whether or not its elements are in memory.
class WeightRecord : public std::enable_shared_from_this<WeightRecord> {
 public:
  explicit WeightRecord(int depth = 0) : depth(depth) {}

  /// An array that shares the elements of any other that is alive.
  Array lend(const TensorType& type, const std::function<std::function<Array()>()>& maker) {
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<WeightElements> elements = lent_.lock();
    if (elements) return WeightElements::to_array(type, std::move(elements));
    if (kept_) {
      const auto take = [value = *std::exchange(kept_, std::nullopt)] { return value; };
      elements = std::make_shared<WeightElements>(shared_from_this(), take);
    } else {
      elements = std::make_shared<WeightElements>(shared_from_this(), maker());
    }
    lent_ = elements;
    return WeightElements::to_array(type, std::move(elements));
  }

  void keep(Array value) {
    const std::scoped_lock lock(mutex_);
    kept_ = std::move(value);
  }

  [[nodiscard]] std::optional<Array> kept() {
    const std::scoped_lock lock(mutex_);
    return kept_;
  }

  /// The record lasts as long as this one.
  WeightRecord& derived(std::string key, int its_depth) {
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<WeightRecord>& record = derived_[std::move(key)];
    if (!record) record = std::make_shared<WeightRecord>(its_depth);
    return *record;
  }

  const std::uint64_t id = next_id++;
  const int depth;  ///< The longest chain of derivations behind it.
  std::atomic<bool> was_made = false;

 private:
  static inline std::atomic<std::uint64_t> next_id = 0;

  std::mutex mutex_;
  std::weak_ptr<WeightElements> lent_;
  std::optional<Array> kept_;
  std::unordered_map<std::string, std::shared_ptr<WeightRecord>> derived_;
};

namespace {

/// The record of what `recipe` makes from `sources`; null if that is not to be remembered.
WeightRecord* find_record(const std::string& recipe, std::span<const Array> sources) {
  constexpr std::size_t longest_plain_bytes = 16 << 10;
  constexpr int deepest = 64;  // Making and destroying recurse.
  Key key;
  key.add(recipe);
  WeightRecord* first = nullptr;
  int depth = 0;
  for (const Array& source : sources) {
    const WeightElements* weight = WeightElements::of(source);
    key.add(weight != nullptr);
    if (weight != nullptr) {
      key.add(weight->record().id);
      depth = std::max(depth, weight->record().depth + 1);
      if (first == nullptr) first = &weight->record();
    } else if (source.type().bytes() <= longest_plain_bytes) {
      key.add(source.dtype(), source.shape(), source.bytes());
    } else {
      return nullptr;
    }
  }
  return first == nullptr || depth > deepest ? nullptr : &first->derived(key.take(), depth);
}

}  // namespace

std::byte* Array::weight_data() const { return weight_->load().data(); }

Array as_weight(Array value) {
  if (weight_id(value) || value.type().bytes() <= small_constant_bytes) return value;
  return StoredWeight(std::move(value), nullptr).value();
}

std::optional<std::uint64_t> weight_id(const Array& array) {
  const WeightElements* weight = WeightElements::of(array);
  return weight != nullptr ? std::optional(weight->record().id) : std::nullopt;
}

StoredWeight::StoredWeight(Array value, std::function<Array()> read)
    : type_(value.type()), read_(std::move(read)), record_(std::make_shared<WeightRecord>()) {
  record_->keep(std::move(value));
}

Array StoredWeight::value() const {
  return record_->lend(type_, [&] { return read_; });
}

Array derive(const std::string& recipe, std::vector<Array> sources, const TensorType& type,
             Derivation make) {
  WeightRecord* const record = find_record(recipe, sources);
  if (record == nullptr) return make(sources);
  if (type.bytes() <= small_constant_bytes) {
    if (std::optional<Array> known = record->kept()) return std::move(*known);
    Array value = make(sources);
    record->keep(value);
    return value;
  }
  Array result = record->lend(type, [&]() -> std::function<Array()> {
    return [make = std::move(make), sources = std::move(sources)] { return make(sources); };
  });
  // The first time is now, so that an error is never put off and the sources can go at once.
  if (!record->was_made) {
    WeightElements::of(result)->load();
    record->was_made = true;
  }
  return result;
}

Array derive_converted(const Array& value, DType dtype) {
  return derive("to " + std::string(to_string(dtype)), {value}, {dtype, value.shape()},
                [dtype](std::span<const Array> sources) { return sources[0].converted(dtype); });
}

void load_weights(Program& program) {
  for (Tensor& tensor : program.tensors) {
    if (!weight_id(tensor.value)) continue;
    // Through the weight, so that other programs go on sharing the elements.
    const auto weight = std::make_shared<Array>(std::move(tensor.value));
    tensor.value = {weight->type(), std::shared_ptr<std::byte>(weight, weight->bytes().data())};
  }
}

}  // namespace braid
