#include <braid/ir/array.h>
#include <braid/ir/element.h>
#include <braid/ir/huge_pages.h>
#include <braid/ir/limits.h>
#include <braid/ir/parallel_for.h>
#include <braid/ir/require.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <new>
#include <random>

namespace braid {
namespace {

// calloc leaves large blocks untouched, so zeros that are then overwritten cost nothing.
std::shared_ptr<std::byte> allocate_zeros(std::size_t bytes) {
  if (!limits::fits_in_memory(bytes)) throw std::bad_alloc();
  // Vectors that straddle cache lines are slow to load.
  constexpr std::size_t cache_line = 64;
  std::size_t room = bytes + cache_line;
  void* data = std::calloc(room, 1);
  if (data == nullptr) throw std::bad_alloc();
  const std::shared_ptr<void> block(data, std::free);
  prefer_huge_pages(data, room);
  return {block, static_cast<std::byte*>(std::align(cache_line, bytes, data, room))};
}

template <class From, class To>
void convert_all(const From* from, To* to, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    if constexpr (is_half<To>) {
      to[i].bits = convert<To>(from[i]).bits;  // GCC does not vectorise the store of a struct.
    } else {
      to[i] = convert<To>(from[i]);
    }
  }
}

template <class From>
Array array_of(TensorType type, std::span<const From> values) {
  BRAID_REQUIRE(element_count(type.shape) == std::ssize(values), "{} needs {} values, not {}",
                to_string(type), element_count(type.shape), values.size());
  Array array(std::move(type));
  with_element_type(array.dtype(), [&]<class To>(To) {
    To* const converted = array.elements<To>().data();
    for_each_chunk(values.size(), [&](std::size_t first, std::size_t count) {
      convert_all(values.data() + first, converted + first, count);
    });
  });
  return array;
}

template <class To>
std::vector<To> values_of(const Array& array) {
  std::vector<To> values(array.size());
  with_element_type(array.dtype(), [&]<class From>(From) {
    std::ranges::transform(array.elements<From>(), values.begin(), convert<To, From>);
  });
  return values;
}

}  // namespace

Array::Array(TensorType type) : type_(std::move(type)), data_(allocate_zeros(type_.bytes())) {}

Array::Array(TensorType type, std::shared_ptr<std::byte> data)
    : type_(std::move(type)), data_(std::move(data)) {}

Array Array::from_doubles(TensorType type, const std::vector<double>& values) {
  return array_of<double>(std::move(type), values);
}

Array Array::from_integers(TensorType type, const std::vector<std::int64_t>& values) {
  return array_of<std::int64_t>(std::move(type), values);
}

Array Array::random(TensorType type, std::uint64_t seed, double low, double high) {
  // The standard fixes this engine's output, but not what its distributions make of it.
  std::mt19937_64 engine(seed);
  Array array(std::move(type));
  with_element_type(array.dtype(), [&]<class T>(T) {
    for (T& element : array.elements<T>()) {
      const double value = low + (high - low) * static_cast<double>(engine() >> 11) * 0x1p-53;
      element = convert<T>(std::is_integral_v<T> ? std::floor(value) : value);
    }
  });
  return array;
}

std::vector<double> Array::to_doubles() const { return values_of<double>(*this); }

std::vector<std::int64_t> Array::to_integers() const { return values_of<std::int64_t>(*this); }

Array Array::converted(DType dtype) const {
  return with_element_type(type_.dtype, [&]<class From>(From) {
    return array_of<From>({dtype, type_.shape}, elements<const From>());
  });
}

bool Array::operator==(const Array& other) const {
  return type_ == other.type_ &&
         (size() == 0 || std::memcmp(data(), other.data(), type_.bytes()) == 0);
}

double relative_error(const Array& actual, const Array& expected) {
  if (actual.shape() != expected.shape()) return INFINITY;
  const std::vector<double> got = actual.to_doubles();
  const std::vector<double> wanted = expected.to_doubles();
  long double error = 0;
  long double norm = 0;
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (std::isfinite(got[i]) && std::isfinite(wanted[i])) {
      const long double exact = wanted[i];
      error += (got[i] - exact) * (got[i] - exact);
      norm += exact * exact;
    } else if (got[i] != wanted[i] && !(std::isnan(got[i]) && std::isnan(wanted[i]))) {
      return INFINITY;
    }
  }
  return static_cast<double>(std::sqrt(norm > 0 ? error / norm : error));
}

}  // namespace braid
