#include <braid/cpu/quantized/simd/avx2.cpp>  // NOLINT(bugprone-suspicious-include)
