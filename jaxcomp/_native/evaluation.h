// One bundle from its operands to its results. The solver factorises the base, and the terms of
// rank one are put on top of it here, by the product form of the Cholesky factorisation.
//
// A gap in a grid is one more such term: the cell gets a stand-in for a point, with a noise so vast
// that it tells nothing.
#pragma once

#include "batch.h"
#include "cholesky.h"
#include "toeplitz.h"

namespace jaxcomp {

template <class Stored, class S, template <class> class Solver>
class Evaluation {
  using Real = typename S::Real;
  using Number = typename S::Number;
  using Rows = List<Number*>;

 public:
  Evaluation(const Batch<Stored>& batch, const Bundle& bundle) : batch(batch), bundle(bundle) {}

  // Returns the lanes whose base was too near to singular to give an answer that can be trusted.
  Bundle run() {
    find_points();
    Number* const values = points.workspace.template take<Number>(batch.values.size);
    const Parts given = parts_of(batch.values);
    for (int64_t k = 0; k < batch.values.size; k++) pick(given, k, values[k]);
    const Form form = {batch.slopes.size > 0, plan.method != dense, plan.split};
    Covariance<S> covariance(*plan.tree, values, points, form);
    for (int b = 0; b < plan.basis_count; b++) {
      const int place = batch.first_basis_variance() + b;
      covariance.add({place, values[place], gather(batch.basis, b * int64_t(batch.n))});
    }
    Solver<S> solver(covariance);
    if (batch.gram_only) return {plan, 0, {}};
    solver.factorise();
    if (plan.gap_count) add_gaps(covariance);
    const Number health = solve(solver, covariance.columns);
    if (batch.alpha.size) scatter(batch.alpha, 0, alpha());
    if (batch.slopes.size) differentiate(solver, covariance);
    if (batch.lag_sums.size) sum_by_lag(solver);
    if (batch.whitened.size) whiten(solver);
    if (batch.precisions.size) scatter(batch.precisions, 0, precisions);
    return unhealthy(health);
  }

 private:
  const Batch<Stored>& batch;
  const Bundle& bundle;
  const Plan& plan = bundle.plan;
  const int size = plan.size;
  const Workspace::Scope scope;
  Points<S> points = {scope.workspace, size};
  int counts[S::lanes], *order[S::lanes];  // Each lane's points that are seen, and any stand-ins.
  int unbroken = size;                     // So many at the start are seen in every lane.

  struct Update {
    Number *innovations, *gains;
  };
  List<Update> updates;  // One for each term of rank one.
  List<Downdate<S>> downdates;
  Rows solved;                   // C⁻¹ times the envelope of each such term, and then y.
  Number* precisions = nullptr;  // of the innovations
  Number* gap_noise = nullptr;   // 1 at every other point

  Number* alpha() const { return solved.back(); }

  // The spare places of a bundle repeat its first lane.
  int64_t lane_at(int place) const { return bundle.lanes[place < bundle.count ? place : 0]; }

  void find_points() {
    int* const all = points.workspace.template take<int>(S::lanes * (size + 1));
    for (int lane = 0; lane < S::lanes; lane++) {
      const bool* const seen = batch.seen[lane_at(lane)];
      if (lane && seen == batch.seen[lane_at(lane - 1)] && !plan.gap_count) {
        order[lane] = order[lane - 1], counts[lane] = counts[lane - 1];
      } else {
        int *const own = order[lane] = all + lane * (size + 1), count = 0;
        for (int i = 0, n = batch.n; i < n; i++) own[count] = i, count += seen[i];
        unbroken = std::min(unbroken, int(std::find(seen, seen + batch.n, false) - seen));
        counts[lane] = count;
        if (plan.gap_count) fill_gaps(lane);
      }
    }
    Number count{};
    for (int lane = 0; lane < S::lanes; lane++) S::in_lane(count, lane) = Real(counts[lane]);
    points.seen =
        points.row([=](int i) { return S::indices(i) < count ? S::spread(1) : S::spread(0); });
    points.noise = gather(batch.noise);
    for (int c = 0; c < batch.columns; c++) {
      Number* const x = points.x.emplace_back(gather(batch.x, c, batch.columns));
      // The padding repeats a point, so that it is as harmless as one.
      for (int i = size - S::height; i < points.padded; i++) x[i] += (1 - points.seen[i]) * x[0];
    }
    for (int lane = 0; lane < S::lanes; lane++) {
      const Real span =
          S::in_lane(points.x[0][counts[lane] - 1], lane) - S::in_lane(*points.x[0], lane);
      S::in_lane(points.spacing, lane) = span / Real(std::max(counts[lane] - 1, 1));
    }
  }

  // The point after a gap stands in for it.
  void fill_gaps(int lane) {
    const Stored* const x = batch.x[lane_at(lane)];
    const List<int> given(order[lane], order[lane] + counts[lane]);
    const int cells = counts[lane] += plan.gap_count;
    const auto grid = Grid<Stored>::between(x[given.front()], x[given.back()], cells);
    for (int cell = 0, k = 0; cell < cells; cell++) {
      order[lane][cell] = given[k];
      k += grid.cell_of(x[given[k]]) <= cell && k + 1 < int(given.size());
    }
    unbroken = 0;
  }

  void add_gaps(Covariance<S>& covariance) {
    Number vast = covariance.noise[0];
    for (const Term<S>& term : covariance.matrices) vast += term.variance;
    vast *= std::pow(std::numeric_limits<Real>::epsilon(), Real(-4));
    List<Term<S>> columns;  // Those of the gaps come first.
    for (int k = 0; k < plan.gap_count; k++) columns.push_back({-1, vast, points.zeros()});
    gap_noise = points.row([](int) { return S::spread(1); });
    for (int lane = 0; lane < S::lanes; lane++) {
      for (int i = 0, k = 0; i + 1 < counts[lane] && k < plan.gap_count; i++) {
        if (order[lane][i] != order[lane][i + 1]) continue;
        S::in_lane(columns[k++].envelope[i], lane) = 1;
        S::in_lane(gap_noise[i], lane) = S::in_lane(vast, lane);
      }
    }
    for (Term<S>& term : covariance.columns) columns.push_back(std::move(term));
    covariance.columns.swap(columns);
  }

  // Whether the lanes share their part, which then needs no shuffling.
  template <class T>
  bool shared(const Array<T>& array) const {
    return array.stride == 0 && array.starts.empty();
  }

  struct Parts {
    bool shared;
    const Stored* of[S::lanes];
  };

  Parts parts_of(const Array<const Stored>& array) const {
    Parts found = {shared(array), {}};
    for (int lane = 0; lane < S::lanes; lane++) found.of[lane] = array[lane_at(lane)];
    return found;
  }

  // Each lane's k-th number. Returns whether any is other than 0.
  bool pick(const Parts& parts, int64_t k, Number& found) const {
    if (parts.shared) {
      found = Real(parts.of[0][k]) - Number{};
      return parts.of[0][k] != 0;
    }
    bool any = false;
    UNROLLED for (int lane = 0; lane < S::lanes; lane++) {
      const Real own = parts.of[lane][k];
      S::set(found, lane, own);
      any |= own != 0;
    }
    return any;
  }

  // The numbers of the points that are seen, and then zeros.
  template <class T>
  Number* gather(const Array<const T>& array, int64_t start = 0, int64_t step = 1) const {
    Number* const row = points.workspace.template take<Number>(points.padded);
    std::fill(row + size - S::height, row + points.padded, Number{});
    if (shared(array) && shared(batch.seen) && !plan.gap_count) {
      for (int i = 0; i < counts[0]; i++)
        row[i] = Real(array.data[start + order[0][i] * step]) - Number{};
      return row;
    }
    const T* own[S::lanes];
    for (int lane = 0; lane < S::lanes; lane++) own[lane] = array[lane_at(lane)] + start;
    for (int i = 0; i < unbroken; i++) {
      Number number;
      UNROLLED for (int lane = 0; lane < S::lanes; lane++)
        S::set(number, lane, Real(own[lane][i * step]));
      row[i] = number;
    }
    for (int lane = 0; lane < S::lanes; lane++) {
      for (int i = unbroken; i < counts[lane]; i++)
        S::in_lane(row[i], lane) = Real(own[lane][order[lane][i] * step]);
    }
    return row;
  }

  void scatter(const Array<Stored>& array, int64_t start, Number* row) const {
    for (int lane = 0; lane < bundle.count; lane++) {
      Stored* const own = array[bundle.lanes[lane]] + start;
      if (counts[lane] - plan.gap_count < batch.n) std::fill_n(own, batch.n, 0);
      // A point comes after its stand-ins, and overwrites what they gave.
      for (int i = 0; i < counts[lane]; i++) own[order[lane][i]] = Stored(S::in_lane(row[i], lane));
    }
  }

  void put(const Array<Stored>& array, Number* numbers) const {
    for (int lane = 0; lane < bundle.count; lane++) {
      Stored* const own = array[bundle.lanes[lane]];
      for (int64_t k = 0, end = array.size; k < end; k++)
        own[k] = Stored(S::in_lane(numbers[k], lane));
    }
  }

  // Gives the score, and C⁻¹y if anything needs it. Returns a number that is positive if all is
  // well.
  Number solve(Solver<S>& solver, const List<Term<S>>& columns) {
    Rows rows;
    rows.reserve(columns.size() + 1);
    for (const Term<S>& term : columns) rows.push_back(points.copy(term.envelope));
    rows.push_back(gather(batch.y));
    if (batch.alpha.size || batch.slopes.size || batch.lag_sums.size) {
      for (size_t k = 0; k < rows.size(); k++) solved.push_back(points.zeros());
    }
    solver.innovate(rows, solved);
    precisions = solver.precisions;
    for (size_t k = 0; k < columns.size(); k++) {
      absorb(columns[k].variance, rows[k]);
      apply(updates[k], rows, k + 1);
      if (!solved.empty()) downdate(k, columns[k]);
    }
    const Number quadratic = points.dot(points.times(rows.back(), precisions), rows.back());
    const Number log_det =
        -S::log_of_product(gap_noise ? points.times(precisions, gap_noise) : precisions, size);
    const Number zero_or_nan = 0 * (quadratic + log_det);
    Number score[] = {quadratic + zero_or_nan, log_det + zero_or_nan};
    put(batch.score, score);
    if (downdates.empty()) return 1 + zero_or_nan;
    // If the base's inverse dwarfs C⁻¹, the downdates cancel most of its digits.
    const Real tolerance = std::sqrt(std::numeric_limits<Real>::epsilon());
    const Number base = points.dot(solver.precisions, points.seen);
    return points.dot(precisions, points.seen) - tolerance * base + zero_or_nan;
  }

  // A Kalman filter for the weight of a column, which has these innovations so far.
  void absorb(Number variance, Number* innovations) {
    Number *const gains = points.workspace.template take<Number>(size), *const after =
                                                                            points.copy(precisions);
    Number growth = 1 - Number{};  // The weight's prior variance over its present one.
    for (int i = 0; i < size; i++) {
      const Number pull = variance * innovations[i] * after[i], before = growth;
      const Number shrinkage = 1 / (growth += pull * innovations[i]);
      gains[i] = pull * shrinkage;
      after[i] *= before * shrinkage;
    }
    precisions = after;
    updates.push_back({innovations, gains});
  }

  // To the rows from `first` on. Each step waits for the last, so several rows go side by side.
  void apply(const Update& update, const Rows& rows, size_t first) const {
    for (; first < rows.size(); first += 6) {
      with_constant<6>(int(rows.size() - first), [&](auto some) {
        constexpr int count = some;
        Number *row[count], weights[count] = {};
        std::copy_n(&rows[first], count, row);
        for (int i = 0; i < size; i++) {
          const Number innovation = update.innovations[i], gain = update.gains[i];
          UNROLLED for (int r = 0; r < count; r++) {
            weights[r] += gain * (row[r][i] -= weights[r] * innovation);
          }
        }
      });
    }
  }

  // The Sherman–Morrison formula, for every row that has been solved.
  void downdate(size_t own, const Term<S>& term) {
    Number* const row = solved[own];
    const Number shrinkage = 1 / (1 + term.variance * points.dot(term.envelope, row));
    const Number gain = downdates.emplace_back(Downdate<S>{term.variance * shrinkage, row}).gain;
    for (Number* other : solved) {
      if (other != row) points.add_multiple(other, -gain * points.dot(term.envelope, other), row);
    }
    solved[own] = points.row([&](int i) { return shrinkage * S::load(row + i); });
  }

  void innovate(Solver<S>& solver, const Rows& rows) const {
    solver.innovate(rows);
    for (const Update& update : updates) apply(update, rows, 0);
  }

  Changes<S> changes_of(Solver<S>& solver, const Covariance<S>& covariance) const {
    Changes<S> changes(points, int(batch.values.size));
    const Number* const diagonal = solver.differentiate(alpha(), downdates, changes);
    const Number one = 1 - Number{};
    for (const Term<S>& term : covariance.diagonals) {
      const auto add = [&](int place, Number scale, const Number* other) {
        const Number* const moved = points.times(term.envelope, other);
        changes.add(place, scale, points.dot(moved, diagonal), moved, alpha());
      };
      add(term.place, one, term.envelope);
      for (const auto& slope : term.envelope_slopes) add(slope.place, 2 * term.variance, slope.row);
    }
    for (size_t k = plan.gap_count; k < covariance.columns.size(); k++) {
      const Term<S>& term = covariance.columns[k];
      // For a derivative of scale × left rightᵀ, of which one is the envelope.
      const auto add = [&](int place, Number scale, const Number* left, const Number* right) {
        const Number trace = points.dot(left == term.envelope ? right : left, solved[k]);
        const Number along = points.dot(right, alpha());
        changes.add(place, scale, trace, [=](int i) { return S::load(left + i) * along; });
      };
      add(term.place, one, term.envelope, term.envelope);
      for (const auto& slope : term.envelope_slopes) {
        add(slope.place, term.variance, slope.row, term.envelope);
        add(slope.place, term.variance, term.envelope, slope.row);
      }
    }
    return changes;
  }

  void differentiate(Solver<S>& solver, const Covariance<S>& covariance) const {
    const Changes<S> changes = changes_of(solver, covariance);
    const int values = int(batch.values.size), count = batch.direction_count;
    Number* const slopes = points.workspace.template take<Number>(2 * count);
    const Parts directions = parts_of(batch.directions);
    Rows rows;
    List<int> moving;  // The directions that have a row. The rest are padding.
    rows.reserve(count), moving.reserve(count);
    for (int p = 0; p < count; p++) {
      Number *row = nullptr, trace{};
      for (int place = 0; place < values; place++) {
        Number weight{};
        if (!changes.of[place].row || !pick(directions, int64_t(p) * values + place, weight))
          continue;
        row = points.add_multiple(row, weight, changes.of[place].row);
        trace += weight * changes.of[place].trace;
      }
      if (row) rows.push_back(row), moving.push_back(p);
      slopes[p] = row ? points.dot(row, alpha()) : Number{}, slopes[count + p] = trace;
    }
    put(batch.slopes, slopes);
    if (!batch.information.size) return;
    innovate(solver, rows);
    Number* const information = points.workspace.template zeros<Number>(count * count);
    for (size_t p = 0; p < rows.size(); p++) {
      const Workspace::Scope temporary;
      const Number* const weighted = points.times(rows[p], precisions);
      for (size_t first = 0; first <= p; first += 4) {
        with_constant<4>(int(p + 1 - first), [&](auto some) {
          const auto products = points.template dots<some>(weighted, &rows[first]);
          for (int k = 0; k < some; k++) {
            const int q = moving[first + k];
            information[moving[p] * count + q] = information[q * count + moving[p]] = products[k];
          }
        });
      }
    }
    put(batch.information, information);
  }

  void whiten(Solver<S>& solver) const {
    Number* const roots = points.zeros();
    for (int i = 0; i < size; i++) roots[i] = S::sqrt(precisions[i]);
    // A few rows at a time, so that memory does not grow with their number.
    for (int first = 0; first < batch.row_count; first += 24) {
      const Workspace::Scope few;
      Rows rows;
      for (int64_t k = first; k < std::min(first + 24, batch.row_count); k++) {
        rows.push_back(gather(batch.rows, k * batch.n));
      }
      innovate(solver, rows);
      for (size_t k = 0; k < rows.size(); k++) {
        scatter(batch.whitened, (first + k) * batch.n, points.times(rows[k], roots));
      }
    }
  }

  void sum_by_lag(Solver<S>& solver) const {
    Stored* sums[S::lanes] = {};
    for (int lane = 0; lane < bundle.count; lane++) {
      std::fill_n(sums[lane] = batch.lag_sums[bundle.lanes[lane]], batch.lag_sums.size, 0);
    }
    const Real lags = Real(batch.lag_sums.size);
    solver.sum_by_lag(gather(batch.weights), gather(batch.cells), downdates,
                      [&](int lane, Real lag, Real value) {
                        if (sums[lane] && lag < lags) sums[lane][int(lag)] += Stored(value);
                      });
  }

  Bundle unhealthy(Number health) const {
    Bundle found = {plan, 0, {}};
    for (int lane = 0; lane < bundle.count; lane++) {
      if (!(S::in_lane(health, lane) > 0)) found.lanes[found.count++] = bundle.lanes[lane];
    }
    return found;
  }
};

}  // namespace jaxcomp
