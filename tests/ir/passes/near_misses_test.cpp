// The passes for decoders run on every program. These programs resemble their patterns.

#include <braid/ir/compose/attention.h>
#include <braid/ir/functions.h>
#include <braid/ir/operator.h>
#include <braid/ir/text.h>

#include <gtest/gtest.h>

#include <functional>
#include <ostream>
#include <string>
#include <vector>

#include "support/differential.h"
#include "support/gpu_like_target.h"

namespace braid::passes {
namespace {

Value rounded(const Value& x) { return cast(cast(x, DType::BFloat16), DType::Float32); }

Value mean_square(const Value& x, std::int64_t axis = -1) {
  return reduce(op::reduce_mean, x * x, {axis}, true);
}

Value root(const Value& x) { return elementwise(op::sqrt, {x}); }
Value spelt_norm(const Value& x) { return x / root(mean_square(x) + 0.25); }

class Model {
 public:
  Value in(const Shape& shape) {
    return builder.input("x" + std::to_string(++seed_), {DType::Float32, shape});
  }

  Value linear(const Value& x) { return matmul(x, random({x.size(-1), 16})); }

  Value norm(const Value& x, std::int64_t axis = 1, double epsilon = 1e-5) {
    return builder.call(op::rms_norm, {x}, {attr::axes({axis}), attr::epsilon(epsilon)})[0];
  }

  /// `combine` of the two halves of a product.
  Value halves(const std::function<Value(Value, Value)>& combine) {
    const Value both = linear(in({2, 16}));
    return combine(both.slice(1, 0, 8), both.slice(1, 8, 16));
  }

  /// Four heads with one query each. A head's mask is its own.
  Value attend(const Value& queries, const Value& keys, const Value& values) {
    return compose::attention(queries, keys, values, in({1, 4, 1, 6}), 1, false);
  }

  Value cache() {
    return builder.state("cache" + std::to_string(++seed_),
                         Array::random({DType::Float32, {1, 4, 6, 8}}, 0));
  }

  Value at(const std::vector<std::int64_t>& places) {
    return builder.constant(Array::from_integers({DType::Int64, {4, 1, 1}}, places));
  }

  /// Writes one row for each head.
  Value write(const Value& cache, const Value& row, const Value& places) {
    const Value rows = row.transpose(2, 3);
    const Value positions = places.broadcast_to(rows.shape());
    Value updated =
        builder.call(op::scatter, {cache.transpose(2, 3), rows, positions})[0].transpose(2, 3);
    builder.assign(cache, updated);
    return updated;
  }

  /// A step in which `turn` gives the queries and the new key.
  Value step(const std::function<Value(Value, Value, Value)>& turn) {
    const Value cos = in({8}), sin = in({8}), places = at({0, 5, 2, 2});
    const Value keys = write(cache(), turn(heads(), cos, sin), places);
    const Value values = write(cache(), heads(), places);
    return attend(turn(heads(), cos, sin), keys, values);
  }

  Value heads() { return in({1, 4, 1, 8}); }
  Value random(const Shape& shape) {
    return builder.constant(Array::random({DType::Float32, shape}, ++seed_));
  }

  Builder builder;

 private:
  std::uint64_t seed_ = 0;
};

Value swapped(const Value& x, bool negates = true) {
  const Value second = x.slice(-1, 4, 8);
  return concat({negates ? elementwise(op::neg, {second}) : second, x.slice(-1, 0, 4)}, -1);
}

Value repeated(const Value& x) {
  return x.unsqueeze(2).broadcast_to({1, 2, 2, 6, 8}).reshape({1, 4, 6, 8});
}

struct NearMiss {
  std::string name;
  std::function<Value(Model&)> write;
  std::string fusion = {};  ///< A word of the optimised text, where the pattern is a true one.
};

void PrintTo(const NearMiss& test, std::ostream* out) { *out << test.name; }

const std::vector<NearMiss> cases = {
    {"Norm",
     [](Model& m) {
       return spelt_norm(m.in({4, 4}));
     },
     "rms_norm"},
    {"NormOverColumns",
     [](Model& m) {
       const Value x = m.in({4, 4});
       return x / root(mean_square(x, 0) + 0.25);
     }},
    {"NormByAnotherRow",
     [](Model& m) {
       const Value x = m.in({4, 4});
       return x.transpose(0, 1) / root(mean_square(x) + 0.25);
     }},
    {"EpsilonOutsideTheRoot",
     [](Model& m) {
       const Value x = m.in({4, 4});
       return x / (root(mean_square(x)) + 0.25);
     }},
    {"NormOfRoundedValues",
     [](Model& m) {
       return spelt_norm(rounded(m.in({4, 4})));
     },
     "rms_norm"},
    {"NormInFloat64",
     [](Model& m) {
       return spelt_norm(cast(m.in({4, 4}) * 1e30, DType::Float64));
     },
     "rms_norm"},
    {"NormBeforeAProduct",
     [](Model& m) {
       return m.linear(m.norm(m.in({2, 16})));
     },
     "norm="},
    {"WorkBeforeANormWithNoScale",
     [](Model& m) {
       return m.linear(m.norm(m.in({2, 16}) + m.in({2, 16})));
     },
     "norm="},
    {"ReluBeforeANormWithNoScale",
     [](Model& m) {
       return m.linear(m.norm(relu(m.in({2, 16}))));
     },
     "norm="},
    {"NegativeEpsilon",
     [](Model& m) {
       return m.linear(m.norm(m.in({2, 16}), 1, -1e-3));
     }},
    {"ProductAcrossTheNorm",
     [](Model& m) {
       return m.linear(m.norm(m.in({16, 16}), 0));
     }},
    {"NormThatIsAlsoTheResidual",
     [](Model& m) {
       const Value x = m.norm(m.in({2, 16}));
       return m.linear(x) + x;
     }},
    {"Gate", [](Model& m) { return m.halves([](auto a, auto b) { return tanh(a) * b; }); },
     "gate="},
    {"GateThatReadsBothHalves",
     [](Model& m) { return m.halves([](auto a, auto b) { return tanh(a + b) * b; }); }},
    {"GateOfRoundedValues",
     [](Model& m) { return m.halves([](auto a, auto b) { return tanh(a) * rounded(b); }); }},
    {"RoundedGate",
     [](Model& m) { return m.halves([](auto a, auto b) { return rounded(tanh(a) * b); }); }},
    {"GateByAComparison",
     [](Model& m) {
       const Value zero = m.builder.scalar(0, DType::Float32);
       return m.halves([&](auto a, auto b) {
         return cast(elementwise(op::less, {zero, a}), DType::Float32) * b;
       });
     },
     "gate="},
    {"RepeatedHeads",
     [](Model& m) {
       return m.attend(m.heads(), repeated(m.in({1, 2, 6, 8})), repeated(m.in({1, 2, 6, 8})));
     }},
    {"RepeatedHeadsOfRoundedKeys",
     [](Model& m) {
       const Value keys = repeated(rounded(m.in({1, 2, 6, 8})));
       return m.attend(m.heads(), keys, repeated(m.in({1, 2, 6, 8})));
     }},
    {"RotationAndAPositionForEachHead",
     [](Model& m) {
       return m.step([](auto x, auto cos, auto sin) { return x * cos + swapped(x) * sin; });
     },
     "cached_attention"},
    {"RotationWithNoSign",
     [](Model& m) {
       return m.step([](auto x, auto cos, auto sin) { return x * cos + swapped(x, false) * sin; });
     }},
    {"RotationBackwards",
     [](Model& m) {
       return m.step([](auto x, auto cos, auto sin) { return x * cos - swapped(x) * sin; });
     }},
    {"RoundedRotation",
     [](Model& m) {
       return m.step(
           [](auto x, auto cos, auto sin) { return rounded(x * cos + swapped(x) * sin); });
     }},
    {"KeysAndValuesAtDifferentPositions",
     [](Model& m) {
       const Value keys = m.write(m.cache(), m.heads(), m.at({1, 1, 1, 1}));
       return m.attend(m.heads(), keys, m.write(m.cache(), m.heads(), m.at({2, 2, 2, 2})));
     }},
    {"AttentionToTheOldCache",
     [](Model& m) {
       const Value keys = m.cache(), values = m.cache(), places = m.at({1, 1, 1, 1});
       const Value old_keys = m.builder.call(op::copy, {keys})[0];
       static_cast<void>(m.write(keys, m.heads(), places));
       return m.attend(m.heads(), old_keys, m.write(values, m.heads(), places));
     }},
};

class NearMisses : public ::testing::TestWithParam<NearMiss> {};

TEST_P(NearMisses, KeepTheirResults) {
  Model model;
  model.builder.output("y", GetParam().write(model));
  const Program program = model.builder.finish();
  const Program changed = testing::optimized(program);
  const std::string text = to_text(changed);
  const auto device = cpu::make_device();
  const std::vector<Array> actual = testing::observe_serial_runs(changed, device);
  const std::vector<Array> expected = testing::observe_serial_runs(program, device);
  for (std::size_t i = 0; i < expected.size(); ++i)
    ASSERT_LT(relative_error(actual.at(i), expected[i]), 2e-6) << text;
  if (!GetParam().fusion.empty()) {
    EXPECT_NE(text.find(GetParam().fusion), std::string::npos) << text;
  }
}

INSTANTIATE_TEST_SUITE_P(, NearMisses, ::testing::ValuesIn(cases),
                         [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace braid::passes
