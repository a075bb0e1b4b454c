// Arithmetic on SIMD registers, in the vector extensions that GCC and Clang share.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#ifdef JAXCOMP_SANITIZED  // It would take minutes to compile.
#define UNROLLED
#define FLATTENED
#else
#define UNROLLED _Pragma("GCC unroll 16")
#define FLATTENED __attribute__((flatten))
#endif

namespace jaxcomp {

#if defined(__AVX512F__)
constexpr int register_bytes = 64, register_count = 32;
#elif defined(__AVX2__)
constexpr int register_bytes = 32, register_count = 16;
#elif defined(__aarch64__)
constexpr int register_bytes = 16, register_count = 32;
#else
constexpr int register_bytes = 16, register_count = 16;
#endif

constexpr double pi = 3.14159265358979323846, ln2 = 0.69314718055994530942;

constexpr int round_up(int value, int step) { return (value + step - 1) / step * step; }

template <class T>
struct Register {
  typedef T Aligned __attribute__((vector_size(register_bytes)));
  typedef T Unaligned __attribute__((vector_size(register_bytes), aligned(sizeof(T))));
};

// Lanes are evaluated in bundles. If `across`, a register holds one number of each of several
// lanes, so no loop has an edge or a shuffle. If not, a bundle is one lane and a register holds
// neighbouring points, which keeps a long series in the cache. The same code serves both.
template <class Real_, bool across>
struct Simd {
  using Real = Real_;
  using Word = std::conditional_t<sizeof(Real) == 8, uint64_t, uint32_t>;
  using Vector = typename Register<Real>::Aligned;
  using Bits = typename Register<Word>::Aligned;
  using Number = std::conditional_t<across, Vector, Real>;  // one for each lane of a bundle

  static constexpr int lanes = sizeof(Number) / sizeof(Real);
  static constexpr int points = sizeof(Vector) / sizeof(Number);

  // A matrix is worked on in tiles that fit in the registers: `height` rows of `width` points.
  static constexpr int height = across && register_count == 16 ? 3 : 4;
  static constexpr int breadth = across ? height : 2, width = breadth * points;
  template <int rows = height>
  using Tile = std::array<std::array<Vector, breadth>, rows>;

  // Calls `visit(row, register)` over a tile.
  template <int rows = height, class Visit>
  static void each(Visit visit) {
    UNROLLED for (int a = 0; a < rows; a++) {
      UNROLLED for (int b = 0; b < breadth; b++)
        visit(a, b);
    }
  }

  using Unaligned = typename Register<Real>::Unaligned;
  static Vector load(const Number* at) { return *reinterpret_cast<const Unaligned*>(at); }
  static void store(Number* at, Vector value) { *reinterpret_cast<Unaligned*>(at) = value; }
  static Vector spread(Real value) { return value - Vector{}; }
  static Real& in_lane(Number& number, int lane) { return reinterpret_cast<Real*>(&number)[lane]; }

  static void set(Number& number, int lane, Real value) {
    if constexpr (across) number[lane] = value;
    else number = value;
  }

  // i, i + 1 and so on, for the points of a register.
  static Vector indices(int i) {
    Vector steps{};
    UNROLLED for (int k = 1; k < points; k++)
      steps[k] = Real(k);
    return steps + Real(i);
  }

  // The sum over a register's points.
  static Number total(Vector value) {
    if constexpr (across) return value;
    else {
      UNROLLED for (int half = points / 2; half; half /= 2) {
        UNROLLED for (int k = 0; k < half; k++)
          value[k] += value[k + half];
      }
      return value[0];
    }
  }

  static Vector reversed(Vector value) {
    if constexpr (across) return value;
    Vector found;
    UNROLLED for (int k = 0; k < points; k++)
      found[k] = value[points - 1 - k];
    return found;
  }

  static Number sqrt(Number value) {
    for (int lane = 0; lane < lanes; lane++) in_lane(value, lane) = std::sqrt(in_lane(value, lane));
    return value;
  }

  static Vector abs(Vector value) { return Vector(Bits(value) << 1 >> 1); }

  // 0 if it underflows, and NaN if it overflows.
  static Vector exp(Vector power) {
    const Vector shifted = power * Real(1 / ln2) + (rounder + bias), k = shifted - (rounder + bias);
    const Vector scale = Vector(Bits(shifted) << mantissa_bits);  // 2^k
    const Bits found = Bits(series<wide ? 13 : 8, of_exp>(power - k * Real(ln2)) * scale);
    return k < 1 - bias ? Vector{} : Vector(found | Bits(k > bias));
  }

  // NaN unless the value is positive and finite.
  static Vector log(Vector value) {
    // value = 2^k m, where m is within a factor of √2 of 1.
    const Bits biased = Bits(value * Real(1.4142135623730951)) >> mantissa_bits;
    const Vector k = Vector(biased | Bits(spread(rounder))) - (rounder + bias);
    const Vector m = Vector(Bits(value) - ((biased - Word(bias)) << mantissa_bits));
    const Vector ratio = (m - 1) / (m + 1);
    const Vector found = k * Real(ln2) + ratio * series<wide ? 11 : 5, of_log>(ratio * ratio);
    return value > 0 ? found + 0 * value : spread(std::numeric_limits<Real>::quiet_NaN());
  }

  // The logarithm of the product of the first `size` numbers. NaN unless all are positive.
  static Number log_of_product(const Number* row, int size) {
    Vector product = spread(1), least = product;
    Bits exponents = Bits(spread(rounder));
    for (int i = 0; i < size; i += points) {
      product *= load(row + i);
      least = product < least ? product : least;
      const Bits exponent = (Bits(product) >> mantissa_bits) - Word(bias);
      exponents += exponent;
      product = Vector(Bits(product) - (exponent << mantissa_bits)) + 0 * product;
    }
    return total(log(least > 0 ? product : least) + (Vector(exponents) - rounder) * Real(ln2));
  }

  // sin(πt) and cos(πt).
  static std::array<Vector, 2> sin_cos_pi(Vector t) {
    const Vector shifted = t + rounder, angle = (t - (shifted - rounder)) * Real(pi);
    const Bits sign = Bits(shifted) << (8 * sizeof(Real) - 1);  // of an odd number of half turns
    return {Vector(Bits(angle * series<wide ? 11 : 7, of_sine>(-angle * angle)) ^ sign),
            Vector(Bits(series<wide ? 11 : 7, of_cosine>(-angle * angle)) ^ sign)};
  }

 private:
  static constexpr bool wide = sizeof(Real) == 8;
  static constexpr int mantissa_bits = wide ? 52 : 23, bias = wide ? 1023 : 127;
  // Adding this rounds a number to an integer, and leaves that in the lowest bits.
  static constexpr Real rounder = Word(3) << (mantissa_bits - 1);

  static constexpr double factorial(int k) { return k ? k * factorial(k - 1) : 1; }
  static constexpr double of_exp(int j) { return 1 / factorial(j); }
  static constexpr double of_log(int j) { return 2.0 / (2 * j + 1); }
  static constexpr double of_sine(int j) { return 1 / factorial(2 * j + 1); }
  static constexpr double of_cosine(int j) { return 1 / factorial(2 * j); }

  // The first `terms` of a power series. Its even and odd parts do not wait on each other.
  template <int terms, double (*coefficient)(int)>
  static Vector series(Vector x) {
    return every_other<terms, coefficient, 0>(x * x) +
           x * every_other<terms, coefficient, 1>(x * x);
  }

  template <int terms, double (*coefficient)(int), int j>
  static Vector every_other(Vector square) {
    constexpr Real own = coefficient(j);
    if constexpr (j + 2 >= terms) return spread(own);
    else return every_other<terms, coefficient, j + 2>(square) * square + own;
  }
};

// Calls `work` with a count of 1 to `most` as a compile-time constant.
template <int most, class Work>
void with_constant(int count, Work work) {
  if constexpr (most > 1) {
    if (count < most) return with_constant<most - 1>(count, work);
  }
  work(std::integral_constant<int, most>());
}

}  // namespace jaxcomp
