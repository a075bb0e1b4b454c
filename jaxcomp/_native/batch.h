// One call: the arrays of all its lanes, and what it asks for. call.py describes each array.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "tree.h"

namespace jaxcomp {

// `array[lane]` points to that lane's part, which other lanes may share.
template <class T>
struct Array {
  T* data;
  int64_t size;                 // of a part
  int64_t stride;               // between parts; 0 if all lanes share one
  std::vector<int64_t> starts;  // of each lane's part, unless a stride will do

  T* operator[](int64_t lane) const {
    return data + (starts.empty() ? lane * stride : starts[lane]);
  }
};

enum Method { toeplitz, lattice, dense };  // The fastest first.

// A result of size 0 is not asked for.
template <class Real>
struct Batch {
  int64_t lanes;
  bool mapped;  // False outside any vmap, where there are no lanes to share a register with.
  int n, columns, basis_count, direction_count, row_count, term_count;
  Method fastest;  // that a lane may take
  bool gram_only;  // Stop once the covariance is made, for a benchmark to time that phase.

  Array<const bool> live, factors, seen;
  Array<const int32_t> leaves, cells;
  Array<const Real> values, x, y, noise, basis, directions, rows, weights;

  Array<int32_t> method;
  Array<Real> score, alpha, slopes, information, whitened, precisions, lag_sums;

  int first_basis_variance() const { return int(values.size) - basis_count; }
};

// How a lane is evaluated. It depends on that lane alone, and only lanes with the same plan share a
// bundle. So a lane's every operation is the same whatever its neighbours are.
struct Plan {
  const Tree* tree;
  Method method;
  bool across;      // See `Simd`.
  bool split;       // See `Form`.
  int size;         // Its points, rounded up to whole tiles.
  int basis_count;  // The columns up to the last that has a variance.
  int gap_count;    // Empty cells of its grid, which count towards `size`.
};

template <class Real>
struct Grid {
  Real start, spacing;

  static Grid between(Real first, Real last, int cells) {
    return {first, (last - first) / Real(std::max(cells - 1, 1))};
  }

  int cell_of(Real x) const { return int(std::lround((x - start) / spacing)); }
};

struct Bundle {
  Plan plan;
  int count;
  int64_t lanes[16];
};

}  // namespace jaxcomp
