// The built-in leaves with their derivatives. The JAX functions in _kernels/base.py define them.
#pragma once

#include "tree.h"
#include "workspace.h"

namespace jaxcomp {

// A leaf that is e(x) e(x′).
template <class S>
struct Envelope {
  using Vector = typename S::Vector;
  using Number = typename S::Number;

  Vector value, slopes[2];

  static Envelope at(Vector x, const Factor& factor, const Number* values) {
    const Vector distance = x - values[factor.places[0]];
    if (factor.kind == LIN) return {distance, {S::spread(-1), Vector{}}};
    const Number per_width = 1 / values[factor.places[1]];
    const Number rate = factor.kind == AFTER ? per_width : -per_width;
    const Vector odds = S::exp(-S::abs(distance * rate));
    const Vector sigmoid = (distance * rate < 0 ? odds : S::spread(1)) / (1 + odds);
    const Vector slope = sigmoid * (sigmoid - 1) * rate;
    return {sigmoid, {slope, slope * distance * per_width}};
  }
};

// A leaf that depends on x − x′ alone. As amplitude × exp(exponent), so that a product of leaves
// takes one exponential.
template <class S>
class Stationary {
 public:
  using Real = typename S::Real;
  using Vector = typename S::Vector;
  using Number = typename S::Number;

  struct Value {
    Vector exponent, amplitude;
    Vector log_slopes[2];  // in each parameter
  };

  const Factor& factor;

  // `x` is measured from the first point, since phases lose their digits far from the origin.
  Stationary(const Factor& factor, const Number* values, const Number* x, const Points<S>& points)
      : factor(factor), x(x), first(values[factor.places[0]]), per_first(1 / first) {
    if (parameters_of[factor.kind] == 2) second = values[factor.places[1]], per_second = 1 / second;
    if (factor.kind != PER && factor.kind != SM) return;
    // Sines are taken for each point, and those of pairs come from the angle-difference formula.
    const Number half_turns = factor.kind == PER ? per_first : 2 * first;
    cosines = points.workspace.template take<Number>(points.padded);
    sines = points.row([&](int i) {
      const auto [sine, cosine] = S::sin_cos_pi(S::load(x + i) * half_turns);
      S::store(cosines + i, cosine);
      return sine;
    });
  }

  // Calls `work(formula)`, where `formula(i, j)` is the Value between point i and the register of
  // points from j on. The compiler drops whatever part of it `work` does not read.
  template <class Work>
  void with_formula(Work work) const {
    const Vector one = S::spread(1);
    // What does not depend on the pair is captured by value, so that it stays in registers.
    const auto gap = [x = x](int i, int j) { return S::load(x + j) - x[i]; };
    const auto sine = [s = sines, c = cosines](int i, int j) {
      return S::load(s + j) * c[i] - S::load(c + j) * s[i];
    };
    const auto cosine = [s = sines, c = cosines](int i, int j) {
      return S::load(c + j) * c[i] + S::load(s + j) * s[i];
    };
    const Number per_first = this->per_first, second = this->second;
    switch (factor.kind) {
      case RBF: {
        const Number rate = per_first * per_first / -2, of_length = -2 * rate * per_first;
        return work([=](int i, int j) -> Value {
          const Vector square = gap(i, j) * gap(i, j);
          return {square * rate, one, {square * of_length, Vector{}}};
        });
      }
      case PER: {
        const Number rate = -2 * per_second * per_second, of_length = -2 * rate * per_second;
        const Number of_period = Real(-2 * pi) * rate * per_first * per_first;
        return work([=](int i, int j) -> Value {
          const Vector s = sine(i, j), square = s * s;
          return {
              square * rate, one, {s * cosine(i, j) * gap(i, j) * of_period, square * of_length}};
        });
      }
      case SM:
        return work([=](int i, int j) -> Value {
          const Vector fall = gap(i, j) * gap(i, j) * Real(-2 * pi * pi), c = cosine(i, j);
          // Standing in for a zero, this cancels between the amplitude and its log slope.
          const Vector wave = c == 0 ? S::spread(1e-18) : c;
          return {fall * second, wave, {Real(-2 * pi) * gap(i, j) * sine(i, j) / wave, fall}};
        });
      case MAT12:
        return work([=](int i, int j) -> Value {
          const Vector r = S::abs(gap(i, j)) * per_first;
          return {-r, one, {r * per_first, Vector{}}};
        });
      case MAT32:
        return work([=](int i, int j) -> Value {
          const Vector r = S::abs(gap(i, j)) * (Real(1.7320508075688772) * per_first);
          return {-r, 1 + r, {r * r * per_first / (1 + r), Vector{}}};
        });
      case MAT52:
        return work([=](int i, int j) -> Value {
          const Vector r = S::abs(gap(i, j)) * (Real(2.23606797749979) * per_first);
          const Vector third = r * r * Real(1.0 / 3), amplitude = 1 + r + third;
          return {-r, amplitude, {third * (1 + r) * per_first / amplitude, Vector{}}};
        });
      default:  // RQ
        return work([=, rate = per_first * per_first * per_second / 2](int i, int j) -> Value {
          const Vector q = gap(i, j) * gap(i, j) * rate, base = 1 + q, per_base = 1 / base;
          const Vector log1p = S::log(base) + (q - (base - 1)) * per_base, share = q * per_base;
          return {-second * log1p, one, {share * (2 * second * per_first), share - log1p}};
        });
    }
  }

 private:
  const Number* x;
  Number first, per_first, second{}, per_second{};  // The parameters, and their reciprocals.
  Number *sines = nullptr, *cosines = nullptr;
};

}  // namespace jaxcomp
