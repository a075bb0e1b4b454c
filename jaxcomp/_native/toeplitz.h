// The Toeplitz solver, in O(n²) time and O(n) memory. Its methods are those of `Cholesky`.
//
// Levinson's recursion gives the best predictor of each point from those before it. It is run
// again for each few rows, which is faster than reading the predictors back from memory.
#pragma once

#include "covariance.h"

namespace jaxcomp {

template <class S>
class Toeplitz {
  using Real = typename S::Real;
  using Vector = typename S::Vector;
  using Number = typename S::Number;
  using Rows = List<Number*>;
  using Downdates = List<Downdate<S>>;
  static constexpr int step = S::points;
  static constexpr int block = 2 * S::width;  // of the results of `slide`

 public:
  Number* const precisions;

  explicit Toeplitz(const Covariance<S>& covariance)
      : precisions(covariance.points.row([](int) { return S::spread(1); })),
        covariance(covariance),
        points(covariance.points) {
    for (const Term<S>& term : covariance.matrices)
      points.add_multiple(column, term.variance, term.table);
    column[0] += covariance.noise[0];
  }

  // The first rows are innovated while the reflections are found.
  void factorise() {}

  void innovate(const Rows& rows, const Rows& solved = {}) {
    for (size_t first = 0; first < rows.size();) {
      const auto run = [&](auto count, auto finding) {
        recurse<count, finding>(&rows[first], solved.empty() ? nullptr : &solved[first]);
        first += count;
      };
      const int left = int(rows.size() - first);
      if (predictor) with_constant<8>(left, [&](auto count) { run(count, std::false_type()); });
      else with_constant<3>(left, [&](auto count) { run(count, std::true_type()); });
    }
  }

  // The noise is the same at every point, so the mean of the diagonal serves for each entry.
  Number* differentiate(const Number* alpha, const Downdates& downdates, Changes<S>& changes) {
    const Number* const sums = lag_sums(downdates);
    const auto add = [&](int place, Number scale, const Number* table) {
      changes.add(place, scale, points.dot(sums, table), points.seen, slide<-1>(alpha, table));
    };
    for (const Term<S>& term : covariance.matrices) {
      add(term.place, 1 - Number{}, term.table);
      for (const auto& slope : term.table_slopes) add(slope.place, term.variance, slope.row);
    }
    return points.row([mean = sums[0] / count()](int) { return mean - Vector{}; });
  }

  // The weights are all alike, and the cells are the grid's own.
  template <class Add>
  void sum_by_lag(Number* weights, Number*, const Downdates& downdates, Add add) {
    const Number* const sums = lag_sums(downdates);
    for (int lag = 0; lag < size; lag++) {
      Number value = sums[lag] * weights[0] * weights[0];
      for (int lane = 0; lane < S::lanes; lane++) add(lane, Real(lag), S::in_lane(value, lane));
    }
  }

 private:
  const Covariance<S>& covariance;
  const Points<S>& points;
  const int size = points.size;
  Number *const column = with_margins(), *const reflections = points.zeros();
  Number* const slid = points.workspace.template take<Number>(points.padded);
  Number *predictor = nullptr, last_precision = {};  // Of the last point, from the first point on.

  Number count() const { return points.dot(points.seen, points.seen); }

  // A row of zeros that may be read for a register before its start, and a block past its end.
  Number* with_margins(const Number* given = nullptr) const {
    Number* const row =
        points.workspace.template zeros<Number>(step + points.padded + block) + step;
    if (given) std::copy_n(given, size, row);
    return row;
  }

  template <int rows, bool finding>
  FLATTENED void recurse(Number* const* given, Number* const* solved) {
    // A few sums alone would wait on each other, so each is then kept in two halves.
    constexpr int halves = finding ? 2 : 1;
    Number* const last = finding ? predictor = with_margins() : nullptr;
    const Workspace::Scope temporaries;
    Number *weights = finding ? last : with_margins(), *earlier = with_margins();
    if (size % 2 == 0) std::swap(weights, earlier);  // They take turns, and `last` has the last.
    Number* const innovations = points.workspace.template take<Number>(rows * size);
    const Number *const next = column + 1, *const seen = points.seen;
    std::array<const Number*, rows> row;
    std::copy_n(given, rows, row.begin());
    Number variance = column[0], reflection{};
    earlier[-1] += 1;
    for (int k = 0; k < size; k++) {
      Vector residual[halves] = {}, sums[rows][halves] = {};
      const auto update = [&](int j, int half) {
        const Vector mirrored = S::reversed(S::load(earlier + k - j - step));
        const Vector weight = S::load(earlier + j - 1) + reflection * mirrored;
        S::store(weights + j, weight);
        if (finding) residual[half] += weight * S::load(next + j);
        UNROLLED for (int r = 0; r < rows; r++)
          sums[r][half] += weight * S::load(row[r] + j);
      };
      int j = 0;
      for (; halves == 2 && j + step <= k; j += 2 * step)
        update(j, 0), update(j + step, halves - 1);
      for (; j <= k; j += step) update(j, 0);
      if (finding) {
        const Number precision = last_precision = 1 / variance;
        precisions[k] = seen[k] > 0 ? precision : 1 - Number{};
        reflection = -S::total(residual[0] + residual[halves - 1]) * precision;
        reflections[k] = k + 1 < size ? reflection * seen[k + 1] : Number{};
        variance *= (1 - reflections[k]) * (1 + reflections[k]);
      }
      reflection = reflections[k];
      UNROLLED for (int r = 0; r < rows; r++) {
        innovations[r * size + k] =
            S::total(finding ? sums[r][0] + sums[r][halves - 1] : sums[r][0]) * seen[k];
      }
      // Two predictors at a time, which halves the stores.
      for (int r = 0; solved && (size - k) % 2 && r < rows; r++) {
        const Number* const own = innovations + r * size;
        const Number now = own[k] * precisions[k],
                     before = k ? own[k - 1] * precisions[k - 1] : Number{};
        Number* const sum = solved[r];
        for (int j = 0; j <= k; j += step) {
          S::store(sum + j,
                   S::load(sum + j) + before * S::load(earlier + j) + now * S::load(weights + j));
        }
      }
      earlier[-1] = Number{};
      std::swap(weights, earlier);
    }
    for (int r = 0; r < rows; r++) std::copy_n(innovations + r * size, size, given[r]);
  }

  // The row of Σⱼ first[j] second[k + sign × j], for each k. It lasts until the next call.
  template <int sign>
  FLATTENED Number* slide(const Number* first, const Number* second) const {
    Number* const found = slid;
    const auto part = [&](int k, auto count) {
      constexpr int registers = count;
      Vector sums[registers] = {};
      for (int j = 0, end = sign > 0 ? size - k : size; j < end; j++) {
        UNROLLED for (int b = 0; b < registers; b++)
          sums[b] += first[j] * S::load(second + k + sign * j + b * step);
      }
      UNROLLED for (int b = 0; b < registers; b++)
        S::store(found + k + b * step, sums[b]);
    };
    int k = 0;
    for (; k + block <= points.padded; k += block)
      part(k, std::integral_constant<int, block / step>());
    if (k < points.padded) part(k, std::integral_constant<int, S::breadth>());
    return found;
  }

  // The sum of C⁻¹ at each lag. By the Gohberg–Semencul formula, diagonal k of the base's inverse
  // sums to Σⱼ (n − j − (j + k)) aⱼ aⱼ₊ₖ times the last precision, where a is the last predictor
  // from its own point back.
  Number* lag_sums(const Downdates& downdates) const {
    Number* const sums = points.zeros();
    const Workspace::Scope temporaries;
    Number* const tapered = with_margins();
    const Number half = count() / 2;
    for (int j = 0; j < size; j++) tapered[j] = (half - Real(size - 1 - j)) * predictor[j];
    points.add_multiple(sums, 2 * last_precision, slide<1>(tapered, predictor));
    points.add_multiple(sums, 2 * last_precision, slide<1>(predictor, tapered));
    for (const Downdate<S>& term : downdates) {
      points.add_multiple(sums, -2 * term.gain, slide<1>(term.row, with_margins(term.row)));
    }
    sums[0] /= 2;
    return sums;
  }
};

}  // namespace jaxcomp
