// The part of prelude.cuh that finds elements. Each size, stride and offset is a `Fixed` or a
// `Given`, which kernels use alike, so the host decides what is compiled in.

/// A number that is compiled in.
template <int64 Value>
struct Fixed {
  static constexpr Index value = Value;
  static constexpr Index factor = Value;

  Index operator()(const Operands&) const { return Value; }
  static Index divide(const Operands&, Index number) { return number / (Value == 0 ? 1 : value); }
};

#if BRAID_GIVEN_COUNT > 0
/// A number that is given at launch, so that one kernel serves many sizes. It is a multiple of
/// `Factor`.
template <int Slot, int Factor = 1>
struct Given {
  static constexpr Index factor = Factor;

  Index operator()(const Operands& operands) const { return operands.given[Slot].value; }
  static Index divide(const Operands& operands, Index number) {
    return operands.given[Slot].divide(number);
  }
};
#endif

/// Splits the innermost digit off a `position` that is not negative, for an axis of this size.
template <class Size>
Index take_digit(const Operands& operands, Index& position, Size size) {
  __builtin_assume(position >= 0);
  const Index whole = position;
  position = Size::divide(operands, whole);
  return whole - position * size(operands);
}

template <class SizeNumber, class StrideNumber>
struct Axis {
  using Size = SizeNumber;
  using Stride = StrideNumber;

  static Index size(const Operands& operands) { return Size()(operands); }
  static Index stride(const Operands& operands) { return Stride()(operands); }
};

/// Takes a row-major position to an offset. Its axes are listed innermost first.
template <class... Axes>
struct Layout {
  using Inner = Axis<Fixed<1>, Fixed<0>>;

  static constexpr Index fixed_size() { return 1; }
  static Index size(const Operands&) { return 1; }
  static Index offset(const Operands&, Index) { return 0; }
};

template <class First, class... Rest>
struct Layout<First, Rest...> {
  using Inner = First;

  /// Calling it does not compile if a size is given at launch.
  static constexpr Index fixed_size() { return First::Size::value * Layout<Rest...>::fixed_size(); }

  static Index size(const Operands& operands) {
    return First::size(operands) * Layout<Rest...>::size(operands);
  }

  static Index offset(const Operands& operands, Index position) {
    if constexpr (sizeof...(Rest) == 0) {
      return position * First::stride(operands);
    } else {
      const Index digit = take_digit(operands, position, typename First::Size());
      return digit * First::stride(operands) + Layout<Rest...>::offset(operands, position);
    }
  }
};

/// Operand `Slot`. The address of the start of each innermost run, `shift` included, is a multiple
/// of `Alignment` elements.
template <int Slot, class T, int Alignment, class Shape>
struct View {
  using Element = T;
  using Inner = typename Shape::Inner;

  static constexpr int alignment = Alignment;

  template <int PackSize>
  static constexpr bool has_whole_packs = Inner::Size::factor % PackSize == 0;

  template <int PackSize>
  static constexpr bool is_packed =
      is_same<typename Inner::Stride, Fixed<1>>&& has_whole_packs<PackSize>&& Alignment *
          sizeof(T) % alignof(Pack<T, PackSize>) ==
      0;

  static constexpr Index fixed_size() { return Shape::fixed_size(); }
  static Index size(const Operands& operands) { return Shape::size(operands); }
  static Index stride(const Operands& operands) { return Inner::stride(operands); }
  static Index shift(const Operands&, Index elements) { return elements; }

  static T* address(const Operands& operands, Index position, Index shift = 0) {
    T* first = static_cast<T*>(operands.at[Slot]);
    __builtin_assume(__isGlobal(first));
    return first + (Shape::offset(operands, position) + shift);
  }

  /// The elements from `position`, which is a multiple of `PackSize`.
  template <int PackSize>
  static Pack<T, PackSize> load(const Operands& operands, Index position, Index shift = 0) {
    if constexpr (is_packed<PackSize>) {
      return *reinterpret_cast<const Pack<T, PackSize>*>(address(operands, position, shift));
    } else {
      Pack<T, PackSize> pack;
#pragma unroll
      for (int i = 0; i < PackSize; ++i)
        pack.elements[i] = *element_address<PackSize>(operands, position, shift, i);
      return pack;
    }
  }

  template <class From, int PackSize>
  static void store(const Operands& operands, const Pack<From, PackSize>& values, Index position,
                    Index shift = 0) {
    const Pack<T, PackSize> pack = convert_pack<T>(values);
    if constexpr (is_packed<PackSize>) {
      *reinterpret_cast<Pack<T, PackSize>*>(address(operands, position, shift)) = pack;
    } else {
#pragma unroll
      for (int i = 0; i < PackSize; ++i)
        *element_address<PackSize>(operands, position, shift, i) = pack.elements[i];
    }
  }

  template <class To>
  static To get(const Operands& operands, Index position, Index shift = 0) {
    return convert<To>(*address(operands, position, shift));
  }

  template <class From>
  static void set(const Operands& operands, From value, Index position, Index shift = 0) {
    *address(operands, position, shift) = convert<T>(value);
  }

 private:
  template <int PackSize>
  static T* element_address(const Operands& operands, Index position, Index shift, int element) {
    return has_whole_packs<PackSize>
               ? address(operands, position, shift) + element * stride(operands)
               : address(operands, position + element, shift);
  }
};

/// An operand seen as rows: `Across` finds a row, and the view moves along it.
template <class Across, class Along>
struct Rows : Along {
  static Index shift(const Operands& operands, Index row) { return Across::offset(operands, row); }
};

/// Stands for an optional operand that is not there.
struct Absent {};
