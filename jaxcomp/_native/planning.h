// Chooses a method for each lane, bundles the lanes that are alike, and shares out the bundles.
#pragma once

#include <map>
#include <string>
#include <tuple>

#include "evaluation.h"
#include "threads.h"

namespace jaxcomp {

template <class Stored>
class Planner {
 public:
  explicit Planner(const Batch<Stored>& batch) : batch(batch) {}

  void run(const Pool& pool) {
    double work = 0;
    bundles.reserve(batch.lanes / 4);
    for (int64_t lane = 0; lane < batch.lanes; lane++) {
      const int count = batch.live[lane][0] ? survey(lane) : 0;
      if (count == 0) blank(lane, batch.live[lane][0] ? 0 : not_a_number);
      else add(plan_of(lane), lane), work += double(count) * count;
    }
    const auto helpers = int64_t(work / pairs_worth_a_thread);
    pool.run(bundles.size(), helpers, [&](int64_t k) { evaluate(bundles[k]); });
  }

 private:
  static constexpr Stored not_a_number = std::numeric_limits<Stored>::quiet_NaN();
  static constexpr double pairs_worth_a_thread = 3e4;
  // By method. Longer series are evaluated one at a time.
  static constexpr int longest_across[] = {256, 128, 128};
  // With fewer points for each gap, the dense method is about as fast as the Toeplitz.
  static constexpr int points_for_a_gap = 7;

  const Batch<Stored>& batch;
  std::map<std::string, Tree> trees;
  std::vector<Bundle> bundles;
  std::map<std::tuple<const Tree*, Method, bool, int, int, int>, size_t>
      open;  // The bundle being filled.

  // Of the lane before. Neighbours often share their points or their tree.
  struct {
    const void *x = nullptr, *seen = nullptr, *noise = nullptr;
    int count = 0, gaps = 0;
    bool on_grid = false, even_noise = false;
    Grid<Stored> grid = {};
  } points;
  const Tree* last_tree = nullptr;
  int64_t last_lane = 0;
  typename decltype(open)::iterator last_open = open.end();

  // Levinson's recursion is too ill-conditioned for float32, and is the fastest in float64 even so.
  template <class Work>
  static auto with_simd(const Plan& plan, Work work) {
    if (plan.method == toeplitz) {
      return plan.across ? work(Simd<double, true>(), std::true_type())
                         : work(Simd<double, false>(), std::true_type());
    }
    return plan.across ? work(Simd<Stored, true>(), std::false_type())
                       : work(Simd<Stored, false>(), std::false_type());
  }

  // Whether `close(cell, value)` holds for every point that is seen.
  template <class T, class Close>
  bool all_seen(int64_t lane, const T* values, Close close) const {
    const bool* const seen = batch.seen[lane];
    int misses = 0;
    if (points.gaps) {
      for (int i = 0; i < batch.n; i++)
        misses += seen[i] && !close(points.grid.cell_of(batch.x[lane][i]), values[i]);
    } else if (points.count == batch.n) {  // This loop is vectorised.
      for (int i = 0; i < batch.n; i++) misses += !close(i, values[i]);
    } else {
      for (int i = 0, k = 0; i < batch.n; i++) misses += seen[i] && !close(k++, values[i]);
    }
    return misses == 0;
  }

  int first_seen(int64_t lane) const {
    return int(std::find(batch.seen[lane], batch.seen[lane] + batch.n, true) - batch.seen[lane]);
  }

  // Returns the number of points that are seen.
  int survey(int64_t lane) {
    const Stored *const x = batch.x[lane], *const noise = batch.noise[lane];
    const bool* const seen = batch.seen[lane];
    if (x == points.x && seen == points.seen && noise == points.noise) return points.count;
    points = {x, seen, noise, int(std::count(seen, seen + batch.n, true))};
    if (points.count == 0) return 0;
    int first = first_seen(lane), last = batch.n - 1;
    while (!seen[last]) last--;
    points.even_noise = all_seen(lane, noise, [&](int, Stored v) { return v == noise[first]; });
    if (batch.columns > 1) return points.count;
    // A grid is even to within the rounding of x, unless that is itself a fair part of a step.
    points.gaps = few_gaps(lane, first, last);
    points.grid = Grid<Stored>::between(x[first], x[last], points.count + points.gaps);
    const Stored start = points.grid.start, spacing = points.grid.spacing;
    const Stored rounding =
        std::numeric_limits<Stored>::epsilon() * (std::abs(start) + std::abs(x[last]));
    const Stored tolerance = std::min(2 * rounding, std::abs(spacing) / 100);
    points.on_grid = all_seen(lane, x, [&](int k, Stored v) {
      return std::abs(v - start - Stored(k) * spacing) <= tolerance;
    });
    if (!points.on_grid) points.gaps = 0;
    return points.count;
  }

  // The empty cells, if the nearest two points are neighbours on a grid that has few. Else 0.
  int few_gaps(int64_t lane, int first, int last) const {
    const Stored* const x = batch.x[lane];
    Stored least = std::numeric_limits<Stored>::infinity(), before = x[first];
    for (int i = first + 1; i <= last; i++) {
      if (batch.seen[lane][i]) least = std::min(least, x[i] - before), before = x[i];
    }
    const Stored gaps = std::round((x[last] - x[first]) / least) + Stored(1 - points.count);
    return gaps > 0 && gaps <= Stored(points.count / points_for_a_gap) ? int(gaps) : 0;
  }

  // Whether the lag sums that are asked for are those of C⁻¹ on the grid, but for a factor.
  bool plain_lags(int64_t lane) const {
    const Stored weight = batch.weights[lane][first_seen(lane)];
    const Stored rounding = 4 * std::numeric_limits<Stored>::epsilon() * std::abs(weight);
    const int64_t cell = batch.cells[lane][first_seen(lane)];
    return all_seen(lane, batch.cells[lane], [&](int k, int32_t c) { return c == cell + k; }) &&
           all_seen(lane, batch.weights[lane],
                    [&](int, Stored w) { return std::abs(w - weight) <= rounding; });
  }

  const Tree* tree_of(int64_t lane) {
    const auto same = [&](const auto& array) {
      return array[lane] == array[last_lane] ||
             std::equal(array[lane], array[lane] + array.size, array[last_lane]);
    };
    if (last_tree && same(batch.factors) && same(batch.leaves)) return last_tree;
    std::string key(reinterpret_cast<const char*>(batch.factors[lane]), batch.factors.size);
    key.append(reinterpret_cast<const char*>(batch.leaves[lane]), 4 * batch.leaves.size);
    const auto found =
        trees.try_emplace(key, batch.leaves[lane], int(batch.leaves.size / 3), batch.factors[lane],
                          batch.term_count, batch.columns, batch.first_basis_variance());
    last_lane = lane;
    return last_tree = &found.first->second;
  }

  Plan plan_of(int64_t lane) {
    const Tree* const tree = tree_of(lane);
    Method method = points.on_grid && !points.gaps ? std::max(lattice, batch.fastest) : dense;
    if (batch.fastest == toeplitz && tree->toeplitz && points.even_noise &&
        (points.on_grid || !tree->needs_grid) && (!batch.lag_sums.size || plain_lags(lane))) {
      method = toeplitz;
    }
    int basis_count = batch.basis_count;
    const Stored* const variances = batch.values[lane] + batch.first_basis_variance();
    while (basis_count && variances[basis_count - 1] == 0) basis_count--;
    const bool by_lag = tree->needs_grid || batch.lag_sums.size;
    const int gaps = method == toeplitz && by_lag ? points.gaps : 0;
    const bool across = batch.mapped && points.count + gaps <= longest_across[method];
    return sized({tree, method, across, true, 0, basis_count, gaps}, points.count + gaps);
  }

  static Plan sized(Plan plan, int count) {
    plan.size = round_up(count, with_simd(plan, [](auto simd, auto) { return simd.height; }));
    return plan;
  }

  void add(const Plan& plan, int64_t lane) {
    const int room = with_simd(plan, [](auto simd, auto) { return simd.lanes; });
    const auto key = std::tuple(plan.tree, plan.method, plan.across, plan.size, plan.basis_count,
                                plan.gap_count);
    if (last_open == open.end() || last_open->first != key) {
      last_open = open.try_emplace(key, SIZE_MAX).first;
    }
    size_t& place = last_open->second;
    if (place == SIZE_MAX || bundles[place].count == room) {
      place = bundles.size();
      bundles.push_back({plan, 0, {}});
    }
    Bundle& bundle = bundles[place];
    bundle.lanes[bundle.count++] = lane;
  }

  void evaluate(const Bundle& bundle) const {
    for (int k = 0; k < bundle.count; k++) batch.method[bundle.lanes[k]][0] = bundle.plan.method;
    const Bundle failed = with_simd(bundle.plan, [&](auto simd, auto is_toeplitz) {
      using S = decltype(simd);
      if constexpr (is_toeplitz) return Evaluation<Stored, S, Toeplitz>(batch, bundle).run();
      else return Evaluation<Stored, S, Cholesky>(batch, bundle).run();
    });
    // C may be sound where its base is not, so such a lane is tried again, with C whole.
    for (int k = 0; k < failed.count; k++) {
      const int64_t lane = failed.lanes[k];
      const int count = int(std::count(batch.seen[lane], batch.seen[lane] + batch.n, true));
      const Plan whole = {bundle.plan.tree, dense, false, false, 0, bundle.plan.basis_count, 0};
      if (bundle.plan.split) evaluate({sized(whole, count), 1, {lane}});
      else blank(lane, not_a_number);
    }
  }

  void blank(int64_t lane, Stored value) const {
    batch.method[lane][0] = -1;
    for (const auto* result : {&batch.score, &batch.alpha, &batch.slopes, &batch.information,
                               &batch.whitened, &batch.precisions, &batch.lag_sums}) {
      std::fill_n((*result)[lane], result->size, value);
    }
  }
};

}  // namespace jaxcomp
