#pragma once

// Your own kernels and library calls, as instructions. Say what each reads and writes, and Braid
// finds the streams and events.

#include <braid/ir/builder.h>

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

struct cublasContext;
struct cudnnContext;

namespace braid::cuda {

/// What a callback gets. It is valid only during the call.
class Call {
 public:
  virtual ~Call() = default;

  /// All work must go on this stream, or join it before the callback returns.
  [[nodiscard]] virtual cudaStream_t stream() const = 0;

  /// This stream's own handles, already bound to it. They throw RunError if the library is missing.
  [[nodiscard]] virtual cublasContext* cublas() const = 0;
  [[nodiscard]] virtual cudnnContext* cudnn() const = 0;

  /// `Work::scratch_bytes` of device memory that no overlapping work uses.
  [[nodiscard]] virtual void* scratch() const = 0;

  /// The first element of `Work::reads[index]` or `Work::writes[index]`, which keep their strides.
  template <class T>
  [[nodiscard]] const T* read(std::size_t index) const {
    return static_cast<const T*>(read_address(index));
  }

  template <class T>
  [[nodiscard]] T* write(std::size_t index) const {
    return static_cast<T*>(write_address(index));
  }

  /// The present value of `Work::scalars[index]`. `T` must be the type that stores it.
  template <class T>
  [[nodiscard]] T scalar(std::size_t index) const {
    return *static_cast<const T*>(scalar_address(index, sizeof(T)));
  }

 private:
  [[nodiscard]] virtual const void* read_address(std::size_t index) const = 0;
  [[nodiscard]] virtual void* write_address(std::size_t index) const = 0;
  [[nodiscard]] virtual const void* scalar_address(std::size_t index, std::size_t bytes) const = 0;
};

struct Work {
  std::string name;
  std::vector<Value> reads;
  std::vector<Value> writes;  ///< What is updated in place goes in both lists.
  std::vector<Scalar> scalars;
  std::size_t scratch_bytes = 0;
  double cost_us = 5;       ///< A guess, for finding the critical path.
  bool can_capture = true;  ///< False if it synchronises, allocates, or must be called in each run.
  bool runs_alone =
      false;  ///< Nothing else of the plan overlaps it, as a cooperative kernel needs.
};

/// Adds an instruction that calls `issue` to put work on a stream. `Mode::Graph` calls it once to
/// warm up, on zeros, and then only to capture. Instances may call it from several threads at once.
/// What it throws fails the run, as a RunError with the instruction's name.
InstructionId callback(Builder& builder, Work work, std::function<void(const Call&)> issue);

/// `to = from` on a copy engine. Both are contiguous and of one type. Either may be an input or
/// output that is bound to pinned host memory.
InstructionId copy(const Value& to, const Value& from);

struct Grid {
  dim3 blocks;
  dim3 threads;
  std::size_t shared_bytes = 0;
  bool is_cooperative = false;
};

/// A pointer argument of `launch`.
struct Buffer {
  Value value;
  bool is_read;
  bool is_written;
};

inline Buffer in(Value value) { return {std::move(value), true, false}; }
inline Buffer out(Value value) { return {std::move(value), false, true}; }
inline Buffer in_out(Value value) { return {std::move(value), true, true}; }

/// A pointer to memory that Braid is not to know about. Nothing orders its uses, and a warm-up
/// touches it too.
template <class T>
struct Untracked {
  T* pointer;
  explicit operator T*() const { return pointer; }
};

template <class T>
Untracked<T> untracked(T* pointer) {
  return {pointer};
}

namespace detail {

void launch_kernel(const void* kernel, const Grid& grid, void** arguments, cudaStream_t stream);
void check_type(const std::string& kernel, DType dtype, std::size_t bytes, bool is_floating);

/// Bytes and the types that C++ does not know as numbers may stand for anything.
template <class T>
void check_type(const std::string& kernel, DType dtype) {
  if constexpr (std::is_arithmetic_v<T> && !std::is_same_v<std::remove_cv_t<T>, char>) {
    check_type(kernel, dtype, sizeof(T), std::is_floating_point_v<T>);
  }
}

/// Notes one argument in `work`, and returns what gives its value at each launch.
template <class Parameter, class Argument>
auto declare(Work& work, const Argument& argument) {
  if constexpr (std::is_same_v<Argument, Buffer>) {
    static_assert(std::is_pointer_v<Parameter>, "in, out and in_out are for pointer parameters");
    check_type<std::remove_pointer_t<Parameter>>(work.name, argument.value.dtype());
    if (argument.is_read) work.reads.push_back(argument.value);
    if (argument.is_written) work.writes.push_back(argument.value);
    const bool is_written = argument.is_written;
    return
        [is_written, index = (is_written ? work.writes : work.reads).size() - 1](const Call& call) {
          return static_cast<Parameter>(is_written ? call.write<void>(index)
                                                   : const_cast<void*>(call.read<void>(index)));
        };
  } else if constexpr (std::is_same_v<Argument, Scalar>) {
    check_type<Parameter>(work.name, argument.dtype);
    work.scalars.push_back(argument);
    return [index = work.scalars.size() - 1](const Call& call) {
      return call.scalar<Parameter>(index);
    };
  } else {
    static_assert(!std::is_pointer_v<Argument>,
                  "bind this memory and pass in(), out() or in_out(), or else say untracked()");
    return [fixed = static_cast<Parameter>(argument)](const Call& /*call*/) { return fixed; };
  }
}

}  // namespace detail

/// Adds a launch of a `__global__` function. Each argument is `in(value)`, `out(value)` or
/// `in_out(value)` for a pointer, a Scalar for a number that may change between runs, or else a
/// fixed value.
template <class... Parameters, class... Arguments>
InstructionId launch(Builder& builder, std::string name, void (*kernel)(Parameters...),
                     const Grid& grid, const Arguments&... arguments) {
  static_assert(sizeof...(Parameters) == sizeof...(Arguments),
                "give one argument for each parameter");
  Work work;
  work.name = std::move(name);
  work.runs_alone = grid.is_cooperative;
  const std::tuple sources{detail::declare<Parameters>(work, arguments)...};
  return callback(builder, std::move(work), [kernel, grid, sources](const Call& call) {
    const auto issue = [&](auto... values) {
      void* pointers[] = {&values..., nullptr};
      detail::launch_kernel(reinterpret_cast<const void*>(kernel), grid, pointers, call.stream());
    };
    std::apply([&](const auto&... source) { issue(source(call)...); }, sources);
  });
}

}  // namespace braid::cuda
