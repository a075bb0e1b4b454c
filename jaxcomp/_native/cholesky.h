// The dense and the lattice solver, in O(n³). They differ only in where a term's tiles come from.
//
// The base is UᵀU, and M = U⁻ᵀ. Both are kept in panels: the columns of one tile, row after row.
// All the cubic work is then one loop, `subtract_products`, which reads two panels in order.
#pragma once

#include "covariance.h"

namespace jaxcomp {

template <class S>
class Cholesky {
  using Real = typename S::Real;
  using Vector = typename S::Vector;
  using Number = typename S::Number;
  using Tile = typename S::template Tile<>;
  using Rows = List<Number*>;
  using Downdates = List<Downdate<S>>;
  static constexpr int height = S::height, width = S::width, step = S::points;

 public:
  Number* const precisions;  // of each point, given those before it; 1 in the padding

  explicit Cholesky(const Covariance<S>& covariance)
      : precisions(covariance.points.row([](int) { return S::spread(1); })),
        covariance(covariance),
        points(covariance.points) {
    for (const Term<S>& term : covariance.matrices) {
      const bool needed = covariance.form.slopes && !term.table;
      kept.push_back(needed ? points.workspace.template take<Number>(triangle) : nullptr);
    }
    for (int j = 0; j < size; j += width) fill(j);
  }

  void factorise() {
    for (int j = 0; j < size; j += width) {
      for (int i = 0; i < end_of(j); i += height) {
        if (i < j) substitute<false>(upper(j), 0, i);
        else substitute<true>(upper(j), 0, i);
      }
    }
  }

  // Replaces each row by its innovations: what the earlier points do not predict of each point.
  // If there are rows for it, `solved` gets the inverse of the base times each row as it was.
  void innovate(const Rows& rows, const Rows& solved = {}) {
    if (!solved.empty()) invert();
    for (size_t first = 0; first < rows.size(); first += height) {
      with_constant<height>(int(rows.size() - first), [&](auto count) {
        forward<count>(&rows[first]);
        if (!solved.empty()) backward<count>(&solved[first]);
      });
    }
  }

  // Adds the changes of the terms of K, and returns the diagonal of C⁻¹.
  Number* differentiate(const Number* alpha, const Downdates& downdates, Changes<S>& changes) {
    Number *const diagonal = points.zeros(), *const inverse = whites;
    List<Slopes> slopes;
    for (const Term<S>& term : covariance.matrices) slopes.push_back(prepare(term, alpha));
    for (int j = 0; j < size; j += width) {
      fill_inverse(j, downdates, inverse);
      for (int k = j; k < end_of(j); k++) diagonal[k] = inverse[k * width + k - j];
      for (size_t t = 0; t < slopes.size(); t++) contract(t, j, inverse, slopes[t]);
    }
    for (size_t t = 0; t < slopes.size(); t++) finish(covariance.matrices[t], slopes[t], changes);
    return diagonal;
  }

  // Calls `add(lane, lag, value)` for each entry of C⁻¹ times the weights of its two points.
  template <class Add>
  void sum_by_lag(Number* weights, Number* cells, const Downdates& downdates, Add add) {
    Number* const inverse = whites;
    for (int j = 0; j < size; j += width) {
      fill_inverse(j, downdates, inverse);
      for (int i = 0; i < end_of(j); i++) {
        for (int k = j; k < end_of(j); k++) {
          Number value =
              inverse[i * width + k - j] * (Real(i < j ? 2 : 1) * weights[i]) * weights[k];
          Number lag = cells[k] - cells[i];
          for (int lane = 0; lane < S::lanes; lane++) {
            add(lane, std::abs(S::in_lane(lag, lane)), S::in_lane(value, lane));
          }
        }
      }
    }
  }

 private:
  const Covariance<S>& covariance;
  const Points<S>& points;
  const int size = points.size;
  const size_t padded = points.padded, triangle = padded * (padded + width) / 2;
  Number* const uppers = points.workspace.template take<Number>(triangle);
  Number* const whites = points.workspace.template take<Number>(padded * width);  // a panel
  Number* const per_pivot = points.zeros();
  Number* lowers = nullptr;
  Rows kept;  // Each term's T, laid out as U is, if its derivatives will need it.

  // The panels of U and of M that begin at column j. Row k of either is at k × width.
  Number* upper(int j) const { return uppers + start_of(j); }
  Number* lower(size_t j) const { return lowers + j * (2 * padded - j - width) / 2; }
  static size_t start_of(size_t j) { return j * (j + width) / 2; }
  int end_of(int j) const { return std::min(j + width, size); }

  template <class AnyTile>
  static Number entry(const AnyTile& tile, int a, int c) {
    if constexpr (step == 1) return tile[a][c];
    else return tile[a][c / step][c % step];
  }

  static void store(Number* panel, int i, const Tile& tile) {
    S::each([&](int a, int b) { S::store(panel + (i + a) * width + b * step, tile[a][b]); });
  }

  // Takes leftᵀ right, over the rows `from` to `to` of two panels, from the tile.
  template <size_t rows>
  static void subtract_products(std::array<std::array<Vector, S::breadth>, rows>& tile,
                                const Number* left, const Number* right, int from, int to) {
    for (int k = from * width; k < to * width; k += width) {
      S::template each<rows>(
          [&](int a, int b) { tile[a][b] -= left[k + a] * S::load(right + k + b * step); });
    }
  }

  FLATTENED void fill(int j) {
    Number* const panel = upper(j);
    if (kept.empty()) std::fill_n(panel, end_of(j) * width, Number{});
    for (size_t t = 0; t < kept.size(); t++) {
      const Term<S>& term = covariance.matrices[t];
      Vector right[S::breadth];
      S::template each<1>(
          [&](int, int b) { right[b] = term.variance * S::load(term.envelope + j + b * step); });
      const auto add = [&, left = term.envelope, first = t == 0](int i, int b, Vector product) {
        Number* const at = panel + i * width + b * step;
        const Vector scaled = product * right[b] * left[i];
        S::store(at, first ? scaled : scaled + S::load(at));
      };
      for (int i = 0, end = end_of(j); i < end; i += height) {
        if (const Number* const table = term.table) {
          S::each([&](int a, int b) { add(i + a, b, S::load(table + j + b * step - i - a)); });
        } else {
          const Tile product = term.stationary(i, j);
          if (kept[t]) store(kept[t] + start_of(j), i, product);
          S::each([&](int a, int b) { add(i + a, b, product[a][b]); });
        }
      }
    }
    for (int k = j; k < end_of(j); k++) panel[k * width + k - j] += covariance.noise[k];
  }

  // One tile, at row i, of solving Uᵀ X = panel in place, where the panel is 0 above row `from`.
  // A panel of the base gives that of U, and its tiles on the diagonal give U's pivots.
  template <bool pivots>
  FLATTENED void substitute(Number* panel, int from, int i) {
    const Number* const left = upper(i - i % width) + i % width;
    Tile tile;
    S::each([&](int a, int b) { tile[a][b] = S::load(panel + (i + a) * width + b * step); });
    subtract_products(tile, left, panel, from, i);
    UNROLLED for (int a = 0; a < height; a++) {
      if constexpr (pivots) {
        const Number variance = entry(tile, a, i % width + a), precision = 1 / variance;
        precisions[i + a] = precision, per_pivot[i + a] = S::sqrt(variance) * precision;
      }
      UNROLLED for (int b = 0; b < S::breadth; b++) {
        S::store(panel + (i + a) * width + b * step, tile[a][b] *= per_pivot[i + a]);
      }
      S::each([&](int later, int b) {
        if (later > a) tile[later][b] -= left[(i + a) * width + later] * tile[a][b];
      });
    }
  }

  void invert() {
    lowers = points.workspace.template take<Number>(triangle);
    for (int j = 0; j < size; j += width) {
      Number* const panel = lower(j);
      std::fill(panel + j * width, panel + size * width, Number{});
      for (int k = j; k < end_of(j); k++) panel[k * width + k - j] += 1;
      for (int i = j; i < size; i += height) substitute<false>(panel, j, i);
    }
  }

  // Leaves M times the rows in the columns of `whites`.
  template <int count>
  FLATTENED void forward(Number* const* rows) {
    for (int j = 0; j < size; j += width) {
      const Number* const panel = upper(j);
      typename S::template Tile<count> tile;
      S::template each<count>([&](int a, int b) { tile[a][b] = S::load(rows[a] + j + b * step); });
      subtract_products(tile, whites, panel, 0, j);
      UNROLLED for (int c = 0; c < width; c++) {
        const int k = j + c;
        if (step > 1 && k == size) break;
        UNROLLED for (int a = 0; a < count; a++) {
          whites[k * width + a] = (rows[a][k] = entry(tile, a, c)) * per_pivot[k];
        }
        subtract_products(tile, whites, panel, k, k + 1);
      }
    }
  }

  // Mᵀ times the columns of `whites`.
  template <int count>
  FLATTENED void backward(Number* const* solved) {
    for (int j = 0; j < size; j += width) {
      typename S::template Tile<count> tile{};
      subtract_products(tile, whites, lower(j), j, size);
      S::template each<count>(
          [&](int a, int b) { S::store(solved[a] + j + b * step, -tile[a][b]); });
    }
  }

  // The panel of C⁻¹ at column j, down to the end of its block on the diagonal.
  FLATTENED void fill_inverse(int j, const Downdates& downdates, Number* panel) const {
    for (int i = 0; i < end_of(j); i += height) {
      Tile tile{};
      subtract_products(tile, lower(i - i % width) + i % width, lower(j), j, size);
      for (const Downdate<S>& term : downdates) {
        S::each([&](int a, int b) {
          tile[a][b] += term.gain * term.row[i + a] * S::load(term.row + j + b * step);
        });
      }
      S::each([&](int a, int b) { S::store(panel + (i + a) * width + b * step, -tile[a][b]); });
    }
  }

  // A symmetric matrix times a vector, which is added up a panel at a time.
  struct Image {
    const Number* vector;
    Number* down;   // from the columns of the panels
    Vector* along;  // from their rows, which have yet to be totalled
    Vector trace;   // of C⁻¹ times the matrix, between the term's envelopes
    int place;
  };

  struct Slopes {
    List<Image> of_stationary;  // T and then each ∂T, times e ∘ α
    List<Image> of_envelope;    // T times each ∂e ∘ α, and then, if there are any, C⁻¹ ∘ T times e
  };

  Slopes prepare(const Term<S>& term, const Number* alpha) const {
    const auto image = [&](const Number* vector, int place) -> Image {
      Number* const down = points.zeros();
      // A panel's rows are those of the panels before it, so with no total to take one row will do.
      if constexpr (step == 1) return {vector, down, down, Vector{}, place};
      else return {vector, down, points.workspace.template zeros<Vector>(size), Vector{}, place};
    };
    Slopes found;
    const Number* const weighted = points.times(term.envelope, alpha);
    found.of_stationary.push_back(image(weighted, term.place));
    term.each_log_slope(
        [&](int place, auto) { found.of_stationary.push_back(image(weighted, place)); });
    for (const auto& slope : term.envelope_slopes) {
      found.of_envelope.push_back(image(points.times(slope.row, alpha), slope.place));
    }
    if (!term.envelope_slopes.empty()) found.of_envelope.push_back(image(term.envelope, 0));
    return found;
  }

  // Adds the panel at column j of a matrix, of which `matrix(i, k)` is a register.
  template <bool traced, class Matrix>
  __attribute__((noinline)) FLATTENED void multiply(Image& image, int j, Matrix matrix,
                                                    const Number* inverse,
                                                    const Number* envelope) const {
    const Number* const vector = image.vector;
    Vector *const along = image.along, down[S::breadth] = {}, trace[S::breadth] = {};
    const auto add_row = [&](int i, Vector sum) {
      UNROLLED for (int b = 0; b < S::breadth; b++) {
        const Vector value = matrix(i, j + b * step);
        if (traced) trace[b] += value * envelope[i] * S::load(inverse + i * width + b * step);
        down[b] += value * vector[i];
        sum += value * S::load(vector + j + b * step);
      }
      return sum;
    };
    for (int i = 0; i < j; i++) along[i] = add_row(i, along[i]);
    // Those rows stood for their mirror images too. The block on the diagonal is whole.
    UNROLLED for (int b = 0; b < S::breadth; b++)
      trace[b] *= 2;
    for (int i = j; i < end_of(j); i++) add_row(i, Vector{});
    UNROLLED for (int b = 0; b < S::breadth; b++) {
      S::store(image.down + j + b * step, down[b]);
      if (traced) image.trace += trace[b] * S::load(envelope + j + b * step);
    }
  }

  void contract(size_t t, int j, const Number* inverse, Slopes& slopes) const {
    const Term<S>& term = covariance.matrices[t];
    // A register of T is at `origin + i × pitch + k`.
    const Number* const origin = term.table ? term.table : kept[t] + start_of(j) - j;
    const int pitch = term.table ? -1 : width;
    const auto stored = [pitch](const Number* from) {
      return [=](int i, int k) { return S::load(from + i * pitch + k); };
    };
    const auto plain = stored(origin);
    Image* next = slopes.of_stationary.data();
    const auto add = [&](auto matrix) {
      multiply<true>(*next++, j, matrix, inverse, term.envelope);
    };
    add(plain);
    for (const auto& slope : term.table_slopes) add(stored(slope.row));
    if (!term.table) {
      term.each_log_slope([&](int, auto log_slope) {
        add([=](int i, int k) { return plain(i, k) * log_slope(i, k); });
      });
    }
    if (slopes.of_envelope.empty()) return;
    for (size_t k = 0; k < term.envelope_slopes.size(); k++) {
      multiply<false>(slopes.of_envelope[k], j, plain, nullptr, nullptr);
    }
    const auto both = [=](int i, int k) {
      return plain(i, k) * S::load(inverse + i * width + k - j);
    };
    multiply<false>(slopes.of_envelope.back(), j, both, nullptr, nullptr);
  }

  void finish(const Term<S>& term, Slopes& slopes, Changes<S>& changes) const {
    for (List<Image>* images : {&slopes.of_stationary, &slopes.of_envelope}) {
      for (Image& image : *images) {
        for (int i = 0; step > 1 && i < size; i++) image.down[i] += S::total(image.along[i]);
      }
    }
    for (const Image& image : slopes.of_stationary) {
      const Number scale = image.place == term.place ? 1 - Number{} : term.variance;
      changes.add(image.place, scale, S::total(image.trace), term.envelope, image.down);
    }
    for (size_t k = 0; k < term.envelope_slopes.size(); k++) {
      const auto [place, slope] = term.envelope_slopes[k];
      const Number half_trace = points.dot(slope, slopes.of_envelope.back().down);
      changes.add(place, term.variance, half_trace, slope, slopes.of_stationary[0].down);
      changes.add(place, term.variance, half_trace, term.envelope, slopes.of_envelope[k].down);
    }
  }
};

}  // namespace jaxcomp
