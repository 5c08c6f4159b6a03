#include <braid/cpu/kernels/blas.h>
#include <braid/cpu/kernels/vector.h>
#include <braid/ir/interrupt.h>
#include <braid/ir/require.h>

#include <cblas.h>
#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <mutex>
#include <string_view>
#include <utility>

namespace braid::cpu {
namespace {

/// OpenBLAS starts threads when it is loaded, so that waits until it is needed.
void* find_in_openblas(const char* name) {
  static void* const library = [] {
    void* handle = dlopen("libopenblas.so.0", RTLD_LAZY);
    if (handle == nullptr) handle = dlopen(BRAID_OPENBLAS_PATH, RTLD_LAZY);
    if (handle == nullptr) fail<RunError>("the CPU device needs OpenBLAS: {}", dlerror());
    return handle;
  }();
  void* address = dlsym(library, name);
  if (address == nullptr) fail<RunError>("{}", dlerror());
  return address;
}

#define BRAID_BLAS(name)                                                                       \
  ([] {                                                                                        \
    static const auto function = reinterpret_cast<decltype(&(name))>(find_in_openblas(#name)); \
    return function;                                                                           \
  }())

/// With threads of its own, OpenBLAS would split sums by their number, and compete with the plan's
/// threads. The setting belongs to the process, so it is put back when no product is running.
class OneBlasThread {
 public:
  OneBlasThread() {
    const std::scoped_lock lock(mutex);
    if (const int threads = BRAID_BLAS(openblas_get_num_threads)(); threads != 1) {
      set_threads_(1);
      others_threads = threads;
    }
    ++users;
  }
  OneBlasThread(const OneBlasThread&) = delete;
  OneBlasThread& operator=(const OneBlasThread&) = delete;
  ~OneBlasThread() {
    const std::scoped_lock lock(mutex);
    if (--users == 0 && others_threads != 1) set_threads_(std::exchange(others_threads, 1));
  }

 private:
  static inline std::mutex mutex;
  static inline int users = 0;
  static inline int others_threads = 1;
  void (*set_threads_)(int) = BRAID_BLAS(openblas_set_num_threads);
};

template <class T>
bool fits_blas(const Matrix<T>& matrix) {
  return std::max({matrix.rows, matrix.columns, matrix.layout.leading}) <=
         std::numeric_limits<blasint>::max();
}

template <class T, class Single, class Double>
auto pick(Single for_float, Double for_double) {
  if constexpr (std::is_same_v<T, float>) {
    return for_float;
  } else {
    return for_double;
  }
}

/// Where `x` and `y` have one column. Unlike gemm, this does not begin by repacking `a`.
template <class T>
void gemv(const Matrix<T>& a, const Matrix<T>& x, const Matrix<T>& y) {
  pick<T>(BRAID_BLAS(cblas_sgemv), BRAID_BLAS(cblas_dgemv))(
      a.layout.row_major ? CblasRowMajor : CblasColMajor, CblasNoTrans, a.rows, a.columns, 1,
      a.data, a.layout.leading, x.data, x.row_stride(), 1, y.data, y.row_stride());
}

template <class T>
void gemm(const Matrix<T>& a, const Matrix<T>& b, const Matrix<T>& c) {
  const auto relative = [&](const Matrix<T>& matrix) {
    return matrix.layout.row_major == c.layout.row_major ? CblasNoTrans : CblasTrans;
  };
  pick<T>(BRAID_BLAS(cblas_sgemm), BRAID_BLAS(cblas_dgemm))(
      c.layout.row_major ? CblasRowMajor : CblasColMajor, relative(a), relative(b), c.rows,
      c.columns, a.columns, 1, a.data, a.layout.leading, b.data, b.layout.leading, 1, c.data,
      c.layout.leading);
}

template <class T>
void multiply_add_plainly(const Matrix<T>& a, const Matrix<T>& b, const Matrix<T>& c) {
  for (std::int64_t i = 0; i < c.rows; ++i) {
    for (std::int64_t k = 0; k < a.columns; ++k) {
      const T factor = a.row(i)[k * a.column_stride()];
      for (std::int64_t j = 0; j < c.columns; ++j) {
        T& total = c.row(i)[j * c.column_stride()];
        total =
            scalar::apply_add(total, scalar::apply_mul(factor, b.row(k)[j * b.column_stride()]));
      }
    }
  }
}

template <class T>
void multiply_add_at_once(const Matrix<T>& a, const Matrix<T>& b, const Matrix<T>& c) {
  if constexpr (std::is_floating_point_v<T>) {
    if (fits_blas(a) && fits_blas(b) && fits_blas(c)) {
      const OneBlasThread one_thread;
      if (c.columns == 1) return gemv(a, b, c);
      if (c.rows == 1) return gemv(b.transposed(), a.transposed(), c.transposed());
      return gemm(a, b, c);
    }
  }
  multiply_add_plainly(a, b, c);
}

template <class T>
BRAID_VECTORISED void rectify_rows(Matrix<T> matrix) {
  for (std::int64_t i = 0; i < matrix.rows; ++i) {
    T* row = matrix.row(i);
    for (std::int64_t j = 0; j < matrix.columns; ++j) row[j] = scalar::apply_relu(row[j]);
  }
}

}  // namespace

std::string describe_blas() {
  const std::string_view config = BRAID_BLAS(openblas_get_config)();
  const std::string_view version = config.substr(0, config.find(' ', config.find(' ') + 1));
  return fmt::format("{} ({} kernels)", version, BRAID_BLAS(openblas_get_corename)());
}

template <class T>
void multiply_add(const Matrix<T>& a, const Matrix<T>& b, const Matrix<T>& c) {
  if (a.columns == 0) return;
  // A large product goes in bands of a good part of a second, so that it can be interrupted.
  constexpr double most_products = std::is_floating_point_v<T> ? 0x1p34 : 0x1p28;
  constexpr double fewest_to_check = 0x1p16;
  const double products =
      static_cast<double>(c.rows) * static_cast<double>(c.columns) * static_cast<double>(a.columns);
  if (products < fewest_to_check) return multiply_add_at_once(a, b, c);
  const std::int64_t length = std::max(c.rows, c.columns);
  const auto band = static_cast<std::int64_t>(
      std::ceil(static_cast<double>(length) / std::ceil(products / most_products)));
  for (std::int64_t first = 0; first < length; first += band) {
    check_interrupt();
    const std::int64_t count = std::min(band, length - first);
    if (length == c.rows) {
      multiply_add_at_once(a.some_rows(first, count), b, c.some_rows(first, count));
    } else {
      multiply_add_at_once(a, b.some_columns(first, count), c.some_columns(first, count));
    }
  }
}

template <class T>
void rectify(const Matrix<T>& matrix) {
  rectify_rows(matrix.layout.row_major ? matrix : matrix.transposed());
}

#define BRAID_INSTANTIATE(T)                                                        \
  template void multiply_add(const Matrix<T>&, const Matrix<T>&, const Matrix<T>&); \
  template void rectify(const Matrix<T>&);
BRAID_INSTANTIATE(float)
BRAID_INSTANTIATE(double)
BRAID_INSTANTIATE(std::int64_t)
BRAID_INSTANTIATE(std::uint64_t)
#undef BRAID_INSTANTIATE

}  // namespace braid::cpu
