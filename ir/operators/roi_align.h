#pragma once

// Pooling regions of interest. Both devices compile this file.
//
//   roi_align(x[N, C, H, W], boxes[R, 4], images int64[R]) -> [R, C, window...]
//       {window, scale = 1, samples = 0, aligned = 0, takes_maximum = 0}
//
// A box is (x1, y1, x2, y2), which `scale` takes to pixels. If `aligned`, a pixel's centre is half
// a pixel in, and otherwise a box is at least a pixel wide. It is divided into the window's bins.
// A bin's result is the mean of samples × samples bilinear samples, or with 0 samples, of about one
// for each pixel. A sample more than a pixel from the outermost centres is zero. With
// `takes_maximum`, as in ONNX, the result is the largest of the samples' weighted corners.
//
// An image that is not from 0 to N - 1 fails the run.

namespace braid::roi {

/// The numbers of the inputs.
constexpr int boxes = 1, images = 2;

/// The two pixels between which a sample lies, along one axis.
template <class T>
struct Tap {
  bool is_inside;
  int pixels[2];
  T weights[2];
};

/// One bin of a box, along an axis of `size` pixels.
template <class T>
class Bin {
 public:
  Bin(T low, T high, int bin, int bins, int size, T scale, int samples, bool is_aligned)
      : size_(size) {
    const T offset = is_aligned ? T(0.5) : T(0);
    const T start = low * scale - offset;
    const T length = high * scale - offset - start;
    step_ = (is_aligned || length > 1 ? length : T(1)) / T(bins);
    start_ = start + T(bin) * step_;
    const int whole = clamped(step_, most_samples);
    count = samples > 0 ? samples : whole + (T(whole) < step_ ? 1 : 0);
    end = count;
    if (samples > 0 || count == 0) return;
    // So that a box far larger than the image takes no longer than the image.
    const T spacing = step_ / T(count);
    first = clamped((-1 - start_) / spacing - 2, count);
    end = clamped((T(size) - start_) / spacing + 2, count);
  }

  [[nodiscard]] Tap<T> tap(int sample) const {
    const T position = start_ + (T(sample) + T(0.5)) * step_ / T(count);
    const int low = clamped(position, size_ - 1);
    const bool is_between = position > 0 && low < size_ - 1;
    const T fraction = is_between ? position - T(low) : T(0);
    return {position >= -1 && position <= T(size_),
            {low, low < size_ - 1 ? low + 1 : low},
            {1 - fraction, fraction}};
  }

  int count;           ///< Of its samples.
  int first = 0, end;  ///< The others lie outside.

 private:
  static constexpr int most_samples = 1 << 24;

  /// Rounded down, to a number from 0 to `most`. NaN gives 0.
  static int clamped(T number, int most) {
    return number >= T(most) ? most : number > 0 ? int(number) : 0;
  }

  int size_;
  T start_, step_;
};

/// Calls `add(row, column, weight)` for each corner of each of a bin's samples that lie inside.
/// Returns whether those are all of its samples, and it has any.
template <class T, class Add>
bool for_each_corner(const Bin<T>& down, const Bin<T>& across, const Add& add) {
  long long inside = 0;
  for (int i = down.first; i < down.end; ++i) {
    const Tap<T> y = down.tap(i);
    for (int j = across.first; j < across.end && y.is_inside; ++j) {
      const Tap<T> x = across.tap(j);
      if (!x.is_inside) continue;
      ++inside;
      for (int corner = 0; corner < 4; ++corner) {
        add(y.pixels[corner / 2], x.pixels[corner % 2],
            y.weights[corner / 2] * x.weights[corner % 2]);
      }
    }
  }
  return inside > 0 && inside == static_cast<long long>(down.count) * across.count;
}

/// What a bin's sum is divided by.
template <class T>
T divisor_of(const Bin<T>& down, const Bin<T>& across) {
  return down.count > 0 && across.count > 0 ? T(down.count) * T(across.count) : T(1);
}

}  // namespace braid::roi
