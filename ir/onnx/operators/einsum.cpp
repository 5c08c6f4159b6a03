// Einsum, as views, sums and one matmul for each pair of operands, from left to right.

#include <braid/ir/onnx/operators/common.h>

#include <algorithm>
#include <cctype>

namespace braid::onnx_import {
namespace {

/// A letter's code, or for an axis under "...", its negative position from the end of the dots.
using Labels = Integers;

struct Term {
  Value value;
  Labels labels;  ///< One for each axis, all different.
};

bool has(const Labels& labels, std::int64_t label) { return std::ranges::count(labels, label) > 0; }

Labels among(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](std::int64_t label) { return !has(others, label); });
  return labels;
}

Labels without(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](std::int64_t label) { return has(others, label); });
  return labels;
}

Labels parse_labels(std::string_view text, std::int64_t dotted_axes) {
  const std::size_t dots = text.find("...");
  Labels labels;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (i == dots) {
      for (std::int64_t label = -dotted_axes; label < 0; ++label) labels.push_back(label);
      i += 2;
      continue;
    }
    BRAID_REQUIRE(std::isalpha(static_cast<unsigned char>(text[i])) != 0,
                  "'{}' in the equation is not made of letters and one '...'", text);
    labels.push_back(static_cast<unsigned char>(text[i]));
  }
  return labels;
}

/// A label that is repeated takes the diagonal, whose stride is the sum of the two.
Term make_term(const Value& x, std::string_view text) {
  const Labels labels = parse_labels(text, x.rank() - std::ssize(parse_labels(text, 0)));
  BRAID_REQUIRE(std::ssize(labels) == x.rank(), "'{}' does not fit the shape {}", text,
                to_string(x.shape()));
  View view = select_axes(x.view(), {});
  Labels distinct;
  for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
    const auto at = std::ranges::find(distinct, labels[axis]) - distinct.begin();
    if (at == std::ssize(distinct)) {
      distinct.push_back(labels[axis]);
      view.shape.push_back(x.size(axis));
      view.strides.push_back(0);
    }
    BRAID_REQUIRE(view.shape[at] == x.size(axis), "'{}' does not fit the shape {}", text,
                  to_string(x.shape()));
    view.strides[at] += x.view().strides[axis];
  }
  return {{x.builder(), view}, distinct};
}

Axes axes_of(const Term& term, const Labels& labels) {
  Axes axes;
  for (const std::int64_t label : labels) {
    axes.push_back(std::ranges::find(term.labels, label) - term.labels.begin());
  }
  return axes;
}

Shape sizes_of(const Term& term, const Labels& labels) {
  return select_axes(term.value.view(), axes_of(term, labels)).shape;
}

/// Sums over the labels that are not `kept`.
Term keep_only(const Term& term, const Labels& kept) {
  const Axes summed = axes_of(term, without(term.labels, kept));
  if (summed.empty()) return term;
  return {reduce(op::reduce_sum, widen(term.value), summed), among(term.labels, kept)};
}

/// `needed` are the labels of the later operands and the result.
Term contract(Term a, Term b, const Labels& needed, bool is_last) {
  a = keep_only(a, join({needed, b.labels}));
  b = keep_only(b, join({needed, a.labels}));
  const Labels shared = among(a.labels, b.labels);
  const Labels batch = among(shared, needed);
  const Labels summed = without(shared, needed);
  const Labels rows = without(a.labels, shared);
  const Labels columns = without(b.labels, shared);
  const Shape batch_shape = broadcast_shapes(sizes_of(a, batch), sizes_of(b, batch));
  const Shape summed_shape = broadcast_shapes(sizes_of(a, summed), sizes_of(b, summed));

  // [batch..., own labels as one axis, summed labels as one axis]
  const auto as_matrix = [&](const Term& term, const Labels& own) {
    const Shape own_shape = sizes_of(term, own);
    return term.value.permute(axes_of(term, join({batch, own, summed})))
        .broadcast_to(join({batch_shape, own_shape, summed_shape}))
        .reshape(join({batch_shape, {element_count(own_shape), element_count(summed_shape)}}));
  };
  const Value left = as_matrix(a, rows);
  const Value right = as_matrix(b, columns).transpose(-1, -2);
  const Value product = summed.empty() ? widen(left) * right
                        : is_last      ? matmul(left, right)
                                       : wide_matmul(left, right);
  return {product.reshape(join({batch_shape, sizes_of(a, rows), sizes_of(b, columns)})),
          join({batch, rows, columns})};
}

/// Without an arrow: the dots, then the letters that are written once, in alphabetical order.
Labels result_labels(const std::string& equation, const std::vector<Term>& terms) {
  Labels all;
  for (const Term& term : terms) all = join({all, without(term.labels, all)});
  std::ranges::sort(all);
  const std::size_t arrow = equation.find("->");
  if (arrow == std::string::npos) {
    std::erase_if(all, [&](std::int64_t label) {
      return label > 0 && std::ranges::count(equation, static_cast<char>(label)) > 1;
    });
    return all;
  }
  const auto dotted_axes = std::ranges::count_if(all, [](std::int64_t label) { return label < 0; });
  Labels labels = parse_labels(std::string_view(equation).substr(arrow + 2), dotted_axes);
  BRAID_REQUIRE(among(all, labels).size() == labels.size(),
                "the result of '{}' repeats a letter, or has one that no input has", equation);
  return labels;
}

Items lower_einsum(const Call& call) {
  auto equation = call.get<std::string>("equation");
  std::erase(equation, ' ');
  std::string_view operands = std::string_view(equation).substr(0, equation.find("->"));
  BRAID_REQUIRE(std::ranges::count(operands, ',') + 1 == std::ssize(call.items()),
                "the equation '{}' does not fit {} inputs", equation, call.items().size());
  std::vector<Term> terms;
  for (const Value& input : call.inputs()) {
    const std::size_t comma = operands.find(',');
    terms.push_back(make_term(input, operands.substr(0, comma)));
    if (comma != std::string_view::npos) operands.remove_prefix(comma + 1);
  }

  const Labels wanted = result_labels(equation, terms);
  Term result = terms[0];
  for (std::size_t i = 1; i < terms.size(); ++i) {
    Labels needed = wanted;
    for (std::size_t j = i + 1; j < terms.size(); ++j) needed = join({needed, terms[j].labels});
    result = contract(result, terms[i], needed, i + 1 == terms.size());
  }
  result = keep_only(result, wanted);
  return {cast(result.value.permute(axes_of(result, wanted)), call.input(0).dtype())};
}

}  // namespace

OperatorRules einsum_rules() {
  return {{"Einsum", 12, OperatorRule::any_number, lower_einsum, {"equation"}}};
}

}  // namespace braid::onnx_import
