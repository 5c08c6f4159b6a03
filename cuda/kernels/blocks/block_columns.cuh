#pragma once

/// Stands in for the Rows of a direct product's right factor, whose weights are quantised in
/// blocks. Its "shift" is the column itself.
template <class T, int Bits, int64 BlockSize, class Codes, class Scales, class Zeros>
struct BlockColumns {
  static Index shift(const Operands&, Index column) { return column; }

  template <class To>
  static To get(const Operands& operands, Index position, Index column) {
    constexpr int in_byte = 8 / Bits;
    const uint32 byte = at<Codes, uint32>(operands, position / in_byte, column);
    const uint32 code = byte >> position % in_byte * Bits;
    const Index block = position / BlockSize;
    T zero = at<Zeros, T>(operands, block, column);
    if constexpr (is_same<typename Zeros::Element, uint8>)
      zero = at<Zeros, uint32>(operands, block, column) % (1 << Bits);
    return (T(code % (1 << Bits)) - zero) * at<Scales, T>(operands, block, column);
  }

 private:
  template <class Source, class To>
  static To at(const Operands& operands, Index position, Index column) {
    return Source::template get<To>(operands, position, Source::shift(operands, column));
  }
};
