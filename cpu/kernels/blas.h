#pragma once

#include <braid/cpu/kernels/staged.h>

#include <string>

namespace braid::cpu {

/// "OpenBLAS 0.3.21 (Haswell kernels)"
[[nodiscard]] std::string describe_blas();

/// c += a b, on the calling thread, for any arithmetic type.
template <class T>
void multiply_add(const Matrix<T>& a, const Matrix<T>& b, const Matrix<T>& c);

/// Applies relu in place.
template <class T>
void rectify(const Matrix<T>& matrix);

}  // namespace braid::cpu
