// A tree with its values at a bundle's points: C = K + diag(noise) + Σ variance e eᵀ.
//
// The last sum holds the basis columns, and the terms that are made of envelopes alone. A solver
// factorises the rest, which is called the base.
#pragma once

#include "leaves.h"

namespace jaxcomp {

// variance × (e eᵀ) ∘ T, where T is the product of the stationary leaves.
template <class S>
struct Term {
  using Number = typename S::Number;

  struct Slope {
    int place;
    Number* row;
  };

  int place;
  Number variance;
  Number* envelope;  // e, which is 0 in the padding
  List<Slope> envelope_slopes = {};
  List<Stationary<S>> leaves = {};
  // On a grid: T and its derivatives by lag, which may be negative.
  Number* table = nullptr;
  List<Slope> table_slopes = {};

  // A tile of T, for the points from i on against those from j on.
  template <int rows = S::height>
  auto stationary(int i, int j) const {
    typename S::template Tile<rows> exponent, product;
    S::template each<rows>([&](int a, int b) { exponent[a][b] = S::spread(0); });
    S::template each<rows>([&](int a, int b) { product[a][b] = S::spread(1); });
    for (const Stationary<S>& leaf : leaves) {
      leaf.with_formula([&](auto formula) {
        S::template each<rows>([&](int a, int b) {
          const auto value = formula(i + a, j + b * S::points);
          exponent[a][b] += value.exponent;
          product[a][b] *= value.amplitude;
        });
      });
    }
    S::template each<rows>([&](int a, int b) { product[a][b] *= S::exp(exponent[a][b]); });
    return product;
  }

  // Calls `visit(place, log_slope)` for each parameter of T, where `log_slope(i, j)` is a register.
  template <class Visit>
  void each_log_slope(Visit visit) const {
    for (const Stationary<S>& leaf : leaves) {
      leaf.with_formula([&](auto formula) {
        visit(leaf.factor.places[0], [=](int i, int j) { return formula(i, j).log_slopes[0]; });
        if (parameters_of[leaf.factor.kind] == 1) return;
        visit(leaf.factor.places[1], [=](int i, int j) { return formula(i, j).log_slopes[1]; });
      });
    }
  }

  FLATTENED void tabulate(const Points<S>& points, bool slopes) {
    const int size = points.padded;
    const auto two_sided = [&] { return points.workspace.template take<Number>(2 * size) + size; };
    Number* const lags = table = two_sided();
    for (int j = 0; j < size; j += S::width) {
      const auto tile = stationary<1>(0, j);
      S::template each<1>([&](int, int b) { S::store(lags + j + b * S::points, tile[0][b]); });
    }
    std::reverse_copy(lags + 1, lags + size, lags - size + 1);
    if (!slopes) return;
    each_log_slope([&](int place, auto log_slope) {
      Number* const row = table_slopes.emplace_back(Slope{place, two_sided()}).row;
      for (int j = 0; j < size; j += S::points)
        S::store(row + j, S::load(lags + j) * log_slope(0, j));
      std::reverse_copy(row + 1, row + size, row - size + 1);
    });
  }
};

struct Form {
  bool slopes;     // Derivatives will be asked for.
  bool tabulated;  // The points are evenly spaced.
  bool split;      // Terms of rank one stay out of the base.
};

template <class S>
struct Covariance {
  using Number = typename S::Number;

  const Points<S>& points;
  const Form form;
  List<Term<S>> matrices, columns, diagonals;  // Terms of K, of rank one, and of the noise.
  Number* noise;                               // 1 in the padding

  Covariance(const Tree& tree, const Number* values, const Points<S>& points, Form form)
      : points(points), form(form) {
    List<const Number*> positions;
    for (const Number* x : points.x) positions.push_back(from_first(x));
    matrices.reserve(tree.terms.size());
    diagonals.push_back({0, values[0], points.seen});
    for (const Product& product : tree.terms) {
      Term<S> term = {product.place, values[product.place], points.seen};
      for (const Factor& factor : product.envelopes) envelop(term, factor, values);
      if (product.white) {
        diagonals.push_back(std::move(term));
        continue;
      }
      term.leaves.reserve(product.stationary.size());
      for (const Factor& factor : product.stationary) {
        term.leaves.emplace_back(factor, values, positions[factor.column], points);
      }
      add(std::move(term));
    }
    noise = points.row([given = points.noise, seen = points.seen, own = values[0]](int i) {
      return S::load(seen + i) > 0 ? S::load(given + i) + own : S::spread(1);
    });
    for (auto term = diagonals.begin() + 1; term < diagonals.end(); term++) {
      points.add_multiple(noise, term->variance, points.times(term->envelope, term->envelope));
    }
  }

  void add(Term<S>&& term) {
    if (form.split && term.leaves.empty()) return columns.push_back(std::move(term));
    if (form.tabulated) term.tabulate(points, form.slopes);
    matrices.push_back(std::move(term));
  }

 private:
  // On a grid x is made exactly even, since a table of rounded lags need not be a covariance.
  const Number* from_first(const Number* x) const {
    if (!form.tabulated) return points.row([=](int i) { return S::load(x + i) - x[0]; });
    return points.row([spacing = points.spacing](int i) { return S::indices(i) * spacing; });
  }

  // Multiplies the term's envelope by a leaf's, and its derivatives by the product rule.
  void envelop(Term<S>& term, const Factor& factor, const Number* values) const {
    const Number *const x = points.x[factor.column], *const before = term.envelope;
    const auto leaf = [=](int i) { return Envelope<S>::at(S::load(x + i), factor, values); };
    term.envelope = points.row([=](int i) { return S::load(before + i) * leaf(i).value; });
    for (auto& slope : term.envelope_slopes) {
      slope.row = points.row([=](int i) { return S::load(slope.row + i) * leaf(i).value; });
    }
    for (int k = 0; form.slopes && k < parameters_of[factor.kind]; k++) {
      const auto slope = [=](int i) { return S::load(before + i) * leaf(i).slopes[k]; };
      term.envelope_slopes.push_back({factor.places[k], points.row(slope)});
    }
  }
};

// What the derivatives of the likelihood are made of, for each of the values.
template <class S>
struct Changes {
  using Number = typename S::Number;

  struct Change {
    Number* row;   // (∂C) α; null if the tree does not use the value
    Number trace;  // of C⁻¹ ∂C
  };

  const Points<S>& points;
  Change* const of;

  Changes(const Points<S>& points, int values)
      : points(points), of(points.workspace.template zeros<Change>(values)) {}

  // Adds `scale` times a trace and a row, of which `formula(i)` is a register.
  template <class Formula>
  void add(int place, Number scale, Number trace, Formula formula) {
    of[place].trace += scale * trace;
    of[place].row = points.add(of[place].row, [=](int i) { return scale * formula(i); });
  }

  void add(int place, Number scale, Number trace, const Number* first, const Number* second) {
    add(place, scale, trace, [=](int i) { return S::load(first + i) * S::load(second + i); });
  }
};

// C⁻¹ is the inverse of the base, less gain × row rowᵀ for each term of rank one.
template <class S>
struct Downdate {
  typename S::Number gain, *row;
};

}  // namespace jaxcomp
