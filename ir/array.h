#pragma once

#include <braid/ir/shape.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace braid {

class WeightElements;

/// A dense, row-major tensor in host memory. Copies share their elements, as NumPy's arrays do.
class Array {
 public:
  /// No elements: float32[0].
  Array() = default;

  /// Zeros.
  explicit Array(TensorType type);

  /// Uses `data` without copying. It must hold `type.bytes()` bytes, aligned for the element type.
  Array(TensorType type, std::shared_ptr<std::byte> data);

  /// `values` converted to `type.dtype`; there must be one for each element.
  static Array from_doubles(TensorType type, const std::vector<double>& values);
  static Array from_integers(TensorType type, const std::vector<std::int64_t>& values);

  /// Uniform in [low, high), and the same on every machine. Integer types round down.
  static Array random(TensorType type, std::uint64_t seed, double low = -1, double high = 1);

  [[nodiscard]] const TensorType& type() const { return type_; }
  [[nodiscard]] DType dtype() const { return type_.dtype; }
  [[nodiscard]] const Shape& shape() const { return type_.shape; }
  [[nodiscard]] std::int64_t size() const { return element_count(type_.shape); }

  [[nodiscard]] std::span<std::byte> bytes() const { return {data(), type_.bytes()}; }

  /// The elements in place. `T` must be the type that stores `dtype()`.
  template <class T>
  [[nodiscard]] std::span<T> elements() const {
    return {reinterpret_cast<T*>(data()), type_.bytes() / sizeof(T)};
  }

  [[nodiscard]] std::vector<double> to_doubles() const;
  [[nodiscard]] std::vector<std::int64_t> to_integers() const;

  /// A converted copy, which shares nothing with this array even if the type is the same.
  [[nodiscard]] Array converted(DType dtype) const;

  /// The same type and the same bits.
  bool operator==(const Array& other) const;

 private:
  friend WeightElements;

  [[nodiscard]] std::byte* data() const { return weight_ ? weight_data() : data_.get(); }
  [[nodiscard]] std::byte* weight_data() const;

  TensorType type_{DType::Float32, {0}};
  std::shared_ptr<std::byte> data_;
  std::shared_ptr<WeightElements> weight_;  ///< In place of `data_`: see weights.h.
};

/// |actual - expected| / |expected| in the L2 norm; the absolute error where `expected` is all
/// zeros. Equal infinities and paired NaNs agree. Infinite if the shapes differ or only one side of
/// a pair is finite.
[[nodiscard]] double relative_error(const Array& actual, const Array& expected);

}  // namespace braid
