#include "ir/training/gradient_examples.h"

#include <braid/ir/functions.h>
#include <braid/ir/operator.h>
#include <braid/ir/training/losses.h>
#include <braid/ir/view.h>

#include <cmath>

namespace braid::testing {
namespace {

Examples elementwise_examples() {
  Examples all;
  for (const char* opcode :
       {"neg",  "abs",   "sign",  "floor", "ceil",    "round",    "exp",  "erf",
        "sin",  "cos",   "tan",   "asin",  "acos",    "atan",     "sinh", "cosh",
        "tanh", "asinh", "atanh", "relu",  "sigmoid", "softplus", "gelu", "gelu_tanh",
        "exp2", "expm1", "log1p", "erfc",  "erfinv"}) {
    all.push_back({opcode, [=](Writer& p) { return elementwise(opcode, {p({3, 4}, -0.9, 0.9)}); }});
  }
  for (const char* opcode : {"reciprocal", "sqrt", "log", "acosh", "log2", "log10"})
    all.push_back({opcode, [=](Writer& p) { return elementwise(opcode, {p({5}, 1.2, 3)}); }});
  for (const char* opcode : {"lgamma", "digamma"}) {
    all.push_back({opcode, [=](Writer& p) {
                     return elementwise(opcode, {p({5}, 0.4, 9)}) +
                            elementwise(opcode, {p({5}, -1.7, -1.3)});
                   }});
  }
  for (const char* opcode : {"add", "sub", "mul", "div", "fmod", "mod", "maximum", "minimum",
                             "leaky_relu", "elu", "atan2", "hypot", "copysign"}) {
    all.push_back({opcode, [=](Writer& p) {
                     return elementwise(opcode, {p({2, 1, 4}, -2, 2), p({3, 1}, 0.3, 1)});
                   }});
  }
  all.insert(all.end(),
             {{"pow",
               [](Writer& p) {
                 return elementwise("pow", {p({5}, 0.5, 2), p({5})});
               }},
              {"quantize",
               [](Writer& p) {
                 return elementwise("quantize", {p({5}, -3, 3), p({5}, -2, -1), p({5}, 1, 2)});
               }},
              {"whole power",
               [](Writer& p) {
                 return elementwise("pow", {p({9}, -2, -1), p.indices({9}, 3)});
               }},
              {"where",
               [](Writer& p) {
                 const Value x = p({3, 4});
                 return elementwise("where", {elementwise("less", {x, p.fixed({4})}), x, p({4})});
               }},
              {"fused",
               [](Writer& p) {
                 return p.call("fused", {p({6}), p({6})},
                               {{"expression",
                                 "mul float64 0 1; less bool 0 1; tanh float64 2; where float64 3 "
                                 "4 0; mul float64 5 2"}});
               }},
              {"one element of a copy",
               [](Writer& p) {
                 const Value scale = p.call("copy", {p({3})}).select(0, 1);
                 return matmul(softmax(matmul(p({3, 4}), tanh(p({4, 3}))) * scale), p({3, 2}));
               }},
              {"one element", [](Writer& p) {
                 return gelu(matmul(p({3, 4}), p({4, 2})) * p({1}));
               }}});
  return all;
}

Examples view_examples() {
  return {{"copy",
           [](Writer& p) {
             return tanh(p({2, 3, 4}))
                 .permute({2, 0, 1})
                 .reshape({4, 3, 2})
                 .transpose(0, 1)
                 .reshape({6, 4});
           }},
          {"square",
           [](Writer& p) {
             const Value x = p({3, 3});
             return x * x.transpose(0, 1) * x;
           }},
          {"two shapes",
           [](Writer& p) {
             const Value x = tanh(p({4, 6}));
             return concat({tanh(x.transpose(0, 1)), tanh(x.reshape({6, 4})),
                            tanh(x.reshape({3, 8}).flip(1)).reshape({6, 4})},
                           0);
           }},
          {"slices that tile",
           [](Writer& p) {
             const Value x = tanh(p({3, 6}));
             return x.slice(1, 0, 6, 2) * x.slice(1, 5, 0, -2);
           }},
          {"slices that overlap",
           [](Writer& p) {
             const Value x = p({7});
             return x.slice(0, 0, 4) * x.slice(0, 2, 6) * x.slice(0, 0, 4);
           }},
          {"slices that overlap and add up",
           [](Writer& p) {
             const Value x = p({8});
             return x.slice(0, 0, 4) * x.slice(0, 3, 7);
           }},
          {"whole and part",
           [](Writer& p) {
             const Value x = tanh(p({3, 4}));
             return x * x.select(0, 1);
           }},
          {"windows",
           [](Writer& p) {
             const View x = p({7}).view();
             return tanh(Value(p.builder, {x.tensor, f64, {5, 3}, {1, 1}}));
           }},
          {"recurrence",
           [](Writer& p) {
             const Value weights = p({3, 3});
             Value all = p.builder.buffer({f64, {4, 2, 3}});
             p.builder.assign(all.select(0, 0), p({3}));
             for (int t = 1; t < 4; ++t)
               p.builder.assign(all.select(0, t), tanh(matmul(all.select(0, t - 1), weights)));
             return all;
           }},
          {"concat",
           [](Writer& p) {
             const Value x = p({2, 3});
             return concat({x, p({2, 0}), p.fixed({2, 1}), p({2, 2}), x}, 1);
           }},
          {"pad",
           [](Writer& p) {
             return p.call(
                 "pad", {p({2, 3}), p({1}).select(0, 0)},
                 {{"before", Shape{1, 0}}, {"after", Shape{0, 2}}, {"between", Shape{1, 2}}});
           }},
          {"embedding",
           [](Writer& p) {
             return take(p({5, 3}), p.indices({4, 3}, 5).transpose(0, 1));
           }},
          {"take",
           [](Writer& p) {
             return take(p({2, 4, 3}), p.indices({6}, 4), 1);
           }},
          {"gather",
           [](Writer& p) {
             return p.call("gather", {p({3, 2, 4}), p.indices({3}, 2), p.indices({3}, 4)});
           }},
          {"scatter",
           [](Writer& p) {
             return p.call("scatter", {p({2, 4}), p({2, 5}), p.indices({2, 5}, 4)});
           }},
          {"scatter add", [](Writer& p) {
             return p.call("scatter", {p({2, 4}), p({2, 5}), p.indices({2, 5}, 4)},
                           {{"reduction", "add"}});
           }}};
}

Examples product_examples() {
  const auto heads = [](Writer& p) {
    const Value x = p({6, 3, 4});
    std::vector<Value> results;
    for (int head = 0; head < 6; ++head) {
      const auto project = [&] { return matmul(x, p({2, 4}).transpose(0, 1), p({2})); };
      const Value query = project();
      const Value key = project();
      const Value weights = softmax(matmul(query, key.transpose(1, 2)) * 0.7);
      results.push_back(matmul(weights, project()));
    }
    return concat(results, -1);
  };
  return {
      {"matmul",
       [](Writer& p) {
         return matmul(p({3, 4}), p({4, 2}));
       }},
      {"linear",
       [](Writer& p) {
         return relu(matmul(p({2, 3, 4}), p({5, 4}).transpose(0, 1), p({5})));
       }},
      {"both broadcast",
       [](Writer& p) {
         return matmul(p({2, 1, 4, 3}).transpose(2, 3), p({3, 4, 2}));
       }},
      {"batch innermost",
       [](Writer& p) {
         return matmul(p({3, 4, 2}).permute({2, 0, 1}), p({2, 4, 1}));
       }},
      {"vectors", [](Writer& p) { return matmul(p({4}), p({4})); }},
      {"repeated rows",
       [](Writer& p) {
         return matmul(p({4}).broadcast_to({3, 4}), p({4, 1}).broadcast_to({4, 2}));
       }},
      {"epilogue",
       [](Writer& p) {
         return p.call("matmul", {p({3, 4}), p({4, 2}), p({2}).broadcast_to({3, 2}), p({3, 2})},
                       {{"activation", "0.5; mul float64 0 1; tanh float64 2"}});
       }},
      {"siblings",
       [](Writer& p) {
         const Value x = p({3, 4});
         return concat({relu(matmul(x, p({4, 2})) + p({2})), relu(matmul(x, p({4, 6})) + p({6})),
                        x * p({4}), x * p({4})},
                       1);
       }},
      {"tied siblings",
       [](Writer& p) {
         const Value x = p({4, 4});
         const Value shared = p({4, 4});
         return matmul(matmul(x, shared) * matmul(x, p({4, 4})) * matmul(x, p.fixed({4, 4})),
                       shared);
       }},
      {"attention",
       [](Writer& p) {
         return p.call("attention",
                       {p({2, 3, 4}), p({5, 4}).broadcast_to({2, 5, 4}), p({2, 5, 2}),
                        p({3, 5}).broadcast_to({2, 3, 5})},
                       {{"scale", 0.6}});
       }},
      {"a row that is all masked",
       [](Writer& p) {
         const Value mask =
             p.builder.constant(Array::from_doubles({f64, {2, 2}}, {0, 1, -INFINITY, -INFINITY}));
         return p.call("attention", {p({2, 3}), p({2, 3}), p({2, 3}), mask},
                       {{"nan_to_zero", std::int64_t{1}}});
       }},
      {"causal attention with a masked row",
       [](Writer& p) {
         const Value mask =
             p.builder.constant(Array::from_doubles({f64, {3, 1}}, {0, 1, -INFINITY}));
         return p.call("attention", {p({3, 2}), p({4, 2}), p({4, 3}), mask.broadcast_to({3, 4})},
                       {{"causal", std::int64_t{1}}, {"masked_to_zero", std::int64_t{1}}});
       }},
      {"capped attention with hidden scores",
       [](Writer& p) {
         const Value hidden =
             p.builder.constant(Array::from_integers({DType::Bool, {4}}, {0, 1, 0, 1}));
         return p.call("attention",
                       {p({3, 2}), p({4, 2}), p({4, 3}), p({3, 4}), hidden.broadcast_to({3, 4})},
                       {{"scale", 2.0}, {"softcap", 0.75}});
       }},
      {"separate heads", heads}};
}

Examples row_examples() {
  Examples all;
  for (const char* opcode : {"reduce_sum", "reduce_mean", "reduce_prod", "reduce_max", "reduce_min",
                             "softmax", "log_softmax", "layer_norm", "rms_norm", "cumsum"}) {
    for (const Axes& axes : {Axes{-1}, Axes{0, 2}})
      all.push_back({opcode, [=](Writer& p) {
                       return p.call(opcode, {p({2, 3, 4})}, {{"axes", axes}});
                     }});
  }
  all.insert(
      all.end(),
      {{"scaled layer_norm",
        [](Writer& p) {
          return layer_norm(p({2, 3, 4}), p({4}), p({4}), 0.1);
        }},
       {"scaled rms_norm",
        [](Writer& p) {
          return p.call("rms_norm", {p({3, 4}), p({3, 1}).broadcast_to({3, 4})},
                        {{"axes", Axes{1}}});
        }},
       {"products with zeros",
        [](Writer& p) {
          return reduce("reduce_prod",
                        p.given(Array::from_doubles({f64, {3, 3}}, {2, 0, 3, 0, 5, 0, 1, 2, 3})),
                        {1});
        }},
       {"wrapped",
        [](Writer& p) {
          return p.call("reduce_sum", {p({3, 4}), p({3, 4})},
                        {{"axes", Axes{1}},
                         {"prologue", "mul float64 0 1"},
                         {"prologue_inputs", std::int64_t{1}}});
        }},
       {"long sums",
        [](Writer& p) {
          return tanh(p.fixed({3, 50, 60, 2}) + p({2}));
        }},
       {"a longer axis",
        [](Writer& p) {
          return tanh(p.fixed({5000, 2}) + p({2}));
        }},
       {"top_k",
        [](Writer& p) {
          return p.call("top_k", {p({2, 5, 3})},
                        {{"axis", std::int64_t{1}}, {"k", std::int64_t{2}}});
        }},
       {"cross_entropy",
        [](Writer& p) {
          return training::cross_entropy(p({2, 3, 5}), elementwise("abs", {p.indices({2, 3}, 4)}));
        }},
       {"squared_error", [](Writer& p) {
          return training::squared_error(p({2, 3}), p({2, 3}));
        }}});
  return all;
}

Examples window_examples() {
  const std::vector<Attributes> slides = {
      {},
      {{"strides", Shape{2, 3}}},
      {{"strides", Shape{3, 2}}, {"before", Shape{1, 0}}, {"after", Shape{1, 1}}},
      {{"strides", Shape{2, 1}},
       {"dilations", Shape{1, 2}},
       {"before", Shape{0, 2}},
       {"after", Shape{1, 1}}}};
  Examples all;
  for (const Attributes& slide : slides) {
    for (const std::int64_t groups : {1, 2, 4}) {
      all.push_back({"conv", [=](Writer& p) {
                       Attributes attributes = slide;
                       attributes["groups"] = groups;
                       return relu(p.call("conv",
                                          {p({2, 4, 5, 6}), p({4, 4 / groups, 2, 3}), p({4})},
                                          attributes));
                     }});
    }
    for (const std::int64_t flags : {0, 1, 2, 3}) {
      Attributes attributes = slide;
      attributes.insert({{"window", Shape{2, 3}}, {"ceil_mode", flags % 2}});
      if (flags < 2)
        all.push_back({"max_pool", [=](Writer& p) {
                         return p.call("max_pool", {p({2, 2, 5, 6})}, attributes);
                       }});
      attributes["count_padding"] = flags / 2;
      all.push_back({"avg_pool", [=](Writer& p) {
                       return p.call("avg_pool", {p({2, 2, 5, 6})}, attributes);
                     }});
    }
  }
  all.insert(all.end(),
             {{"padding beyond the window",
               [](Writer& p) {
                 return p.call("conv", {p({1, 2, 5}), p({3, 2, 2})},
                               {{"before", Shape{3}}, {"after", Shape{4}}, {"strides", Shape{2}}});
               }},
              {"three axes, with a residual",
               [](Writer& p) {
                 return p.call(
                     "conv", {p({1, 2, 3, 3, 3}), p({2, 2, 2, 1, 2}), p({2}), p({1, 2, 2, 3, 2})});
               }},
              {"a pool after a conv", [](Writer& p) {
                 return p.call("max_pool", {p.call("conv", {p({2, 1, 5, 5}), p({3, 1, 2, 2})})},
                               {{"window", Shape{2, 2}}, {"strides", Shape{2, 2}}});
               }}});
  return all;
}

}  // namespace

const std::map<std::string, Examples (*)()> families = {{"Elementwise", elementwise_examples},
                                                        {"Views", view_examples},
                                                        {"Products", product_examples},
                                                        {"Rows", row_examples},
                                                        {"Windows", window_examples}};

}  // namespace braid::testing
