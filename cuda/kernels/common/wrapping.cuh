#pragma once

// Stand-ins for a View or Rows that do elementwise work as elements pass through. Their "shift" is
// the row itself, from which each operand finds its own.

#include <braid/cuda/kernels/common/activations.cuh>

template <class Function, class First, class... Packs>
auto apply_to_elements(const First& first, const Packs&... others) {
  constexpr int vector_width = sizeof(First) / sizeof(first.elements[0]);
  Pack<decltype(Function()(first.elements[0], others.elements[0]...)), vector_width> result;
#pragma unroll
  for (int i = 0; i < vector_width; ++i)
    result.elements[i] = Function()(first.elements[i], others.elements[i]...);
  return result;
}

/// An extra that is one constant float, such as a scale. Any store of bytes might overwrite a View,
/// which would be read again after each.
template <int Slot>
struct Number {
  static Index shift(const Operands&, Index) { return 0; }

  template <int PackSize>
  static Pack<float, PackSize> load(const Operands& operands, Index, Index) {
    float number;
    asm("ld.global.nc.f32 %0, [%1];" : "=f"(number) : "l"(operands.at[Slot]));
    Pack<float, PackSize> pack;
    for (float& element : pack.elements) element = number;
    return pack;
  }
};

template <class Function, class Main, class... Extras>
struct WithPrologue {
  using Element = float;

  static Index size(const Operands& operands) { return Main::size(operands); }
  static Index shift(const Operands&, Index row) { return row; }

  template <int PackSize>
  static Pack<float, PackSize> load(const Operands& operands, Index position, Index row) {
    return convert_pack<float>(apply_to_elements<Function>(
        Main::template load<PackSize>(operands, position, Main::shift(operands, row)),
        Extras::template load<PackSize>(operands, position, Extras::shift(operands, row))...));
  }

  template <class To>
  static To get(const Operands& operands, Index position, Index row) {
    return load<1>(operands, position, row).elements[0];
  }
};

template <class Function, class Main, class... Extras>
struct WithEpilogue {
  static constexpr Index fixed_size() { return Main::fixed_size(); }
  static Index size(const Operands& operands) { return Main::size(operands); }
  static Index shift(const Operands&, Index row) { return row; }

  template <class From, int PackSize>
  static void store(const Operands& operands, const Pack<From, PackSize>& values, Index position,
                    Index row) {
    const auto result = apply_to_elements<Function>(
        values,
        Extras::template load<PackSize>(operands, position, Extras::shift(operands, row))...);
    Main::store(operands, result, position, Main::shift(operands, row));
  }

  template <class From>
  static void set(const Operands& operands, From value, Index position, Index row) {
    store(operands, Pack<From, 1>{{value}}, position, row);
  }
};
