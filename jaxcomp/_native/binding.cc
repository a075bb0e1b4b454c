// The core as a handler of XLA's foreign function interface. Every shape is checked here.
#include <string>

#include "planning.h"
#include "xla/ffi/api/ffi.h"

namespace jaxcomp {
namespace {

namespace ffi = xla::ffi;
using Shape = std::vector<int64_t>;

// In the order of call.py.
enum Operand {
  live,
  leaves,
  factors,
  values,
  x,
  y,
  seen,
  noise,
  basis,
  directions,
  rows,
  weights,
  cells
};
enum Result { method, score, alpha, slopes, information, whitened, precisions, lag_sums };

// Arrays begin with the axes of the lanes. An operand may have 1 for any of those.
class Arrays {
 public:
  Arrays(ffi::RemainingArgs operands, ffi::RemainingRets results) {
    require(operands.size() == cells + 1 && results.size() == lag_sums + 1, "number of arrays");
    for (size_t k = 0; k < operands.size(); k++)
      in.push_back(operands.get<ffi::AnyBuffer>(k).value());
    for (size_t k = 0; k < results.size(); k++)
      out.push_back(*results.get<ffi::AnyBuffer>(k).value());
    axes.assign(out[method].dimensions().begin(), out[method].dimensions().end());
  }

  bool single() const { return in[values].element_type() == ffi::F32; }

  template <class Real>
  Batch<Real> batch(int fastest, bool gram_only) const {
    require(toeplitz <= fastest && fastest <= dense, "method");
    const int n = extent(in[y], 0), columns = extent(in[x], 1), value_count = extent(in[values], 0);
    const int terms = extent(in[factors], 0), leaf_count = extent(in[factors], 1);
    const int basis_count = extent(in[basis], 0), p = extent(in[directions], 0);
    const int m = extent(in[rows], 0), lags = extent(out[lag_sums], 0);
    const int curved = extent(out[information], 0) ? p : 0;
    require(columns > 0, "x");
    require(value_count > int64_t(terms) + basis_count, "values");
    return {int64_t(out[method].element_count()),
            !axes.empty(),
            n,
            columns,
            basis_count,
            p,
            m,
            terms,
            Method(fastest),
            gram_only,
            view<const bool>(in[live], {}, "live"),
            view<const bool>(in[factors], {terms, leaf_count}, "factors"),
            view<const bool>(in[seen], {n}, "seen"),
            view<const int32_t>(in[leaves], {leaf_count, 3}, "leaves"),
            view<const int32_t>(in[cells], {lags ? n : 0}, "cells"),
            view<const Real>(in[values], {value_count}, "values"),
            view<const Real>(in[x], {n, columns}, "x"),
            view<const Real>(in[y], {n}, "y"),
            view<const Real>(in[noise], {n}, "noise"),
            view<const Real>(in[basis], {basis_count, n}, "basis"),
            view<const Real>(in[directions], {p, value_count}, "directions"),
            view<const Real>(in[rows], {m, n}, "rows"),
            view<const Real>(in[weights], {lags ? n : 0}, "weights"),
            view<int32_t>(out[method], {}, "method"),
            view<Real>(out[score], {2}, "score"),
            view<Real>(out[alpha], {extent(out[alpha], 0) ? n : 0}, "alpha"),
            view<Real>(out[slopes], {2, p}, "slopes"),
            view<Real>(out[information], {curved, curved}, "information"),
            view<Real>(out[whitened], {m, n}, "whitened"),
            view<Real>(out[precisions], {extent(out[precisions], 0) ? n : 0}, "precisions"),
            view<Real>(out[lag_sums], {lags}, "lag_sums")};
  }

 private:
  std::vector<ffi::AnyBuffer> in, out;
  Shape axes;

  static void require(bool holds, const char* name) {
    if (!holds) throw std::invalid_argument(std::string("Wrong shape or type: ") + name + ".");
  }

  int extent(const ffi::AnyBuffer& buffer, size_t axis) const {
    require(axes.size() + axis < buffer.dimensions().size(), "an array lacks an axis");
    const int64_t found = buffer.dimensions()[axes.size() + axis];
    require(found < 1 << 24, "an axis is too long");
    return int(found);
  }

  template <class T>
  Array<T> view(const ffi::AnyBuffer& buffer, std::initializer_list<int64_t> part,
                const char* name) const {
    const auto shape = buffer.dimensions();
    using Plain = std::remove_const_t<T>;
    constexpr auto type = std::is_same_v<Plain, bool>      ? ffi::PRED
                          : std::is_same_v<Plain, int32_t> ? ffi::S32
                          : std::is_same_v<Plain, float>   ? ffi::F32
                                                           : ffi::F64;
    require(buffer.element_type() == type && shape.size() == axes.size() + part.size() &&
                std::equal(part.begin(), part.end(), shape.begin() + axes.size()),
            name);
    Array<T> array = {static_cast<T*>(buffer.untyped_data()), 1, 0, {}};
    for (int64_t length : part) array.size *= length;
    if (std::equal(axes.begin(), axes.end(), shape.begin())) {
      array.stride = array.size;
      return array;
    }
    for (size_t k = 0; k < axes.size(); k++) {
      require(std::is_const_v<T> && (shape[k] == axes[k] || shape[k] == 1), name);
    }
    if (int64_t(buffer.element_count()) > array.size) array.starts = starts(shape, array.size);
    return array;
  }

  Shape starts(ffi::Span<const int64_t> shape, int64_t size) const {
    Shape found = {0};
    for (size_t k = 0; k < axes.size(); k++) {
      Shape finer;
      for (int64_t start : found) {
        for (int64_t i = 0; i < axes[k]; i++)
          finer.push_back(start * shape[k] + i % shape[k] * size);
      }
      found = std::move(finer);
    }
    return found;
  }
};

ffi::Error evaluate(ffi::ThreadPool threads, ffi::RemainingArgs operands,
                    ffi::RemainingRets results, int32_t fastest, bool gram_only) try {
  const Arrays arrays(operands, results);
  const Pool pool = {threads.num_threads(),
                     [&](std::function<void()> task) { threads.Schedule(std::move(task)); }};
  if (arrays.single()) Planner<float>(arrays.batch<float>(fastest, gram_only)).run(pool);
  else Planner<double>(arrays.batch<double>(fastest, gram_only)).run(pool);
  return ffi::Error::Success();
} catch (const std::bad_alloc&) {
  return {ffi::ErrorCode::kResourceExhausted, "jaxcomp's native core ran out of memory."};
} catch (const std::exception& error) {
  return ffi::Error::InvalidArgument(std::string("jaxcomp's native core: ") + error.what());
}

}  // namespace
}  // namespace jaxcomp

#ifdef _WIN32
#define EXPORTED extern "C" __declspec(dllexport)
#else
#define EXPORTED extern "C" __attribute__((visibility("default")))
#endif

EXPORTED XLA_FFI_Error* jaxcomp_evaluate(XLA_FFI_CallFrame* frame) {
  static const auto handler = xla::ffi::Ffi::Bind()
                                  .Ctx<xla::ffi::ThreadPool>()
                                  .RemainingArgs()
                                  .RemainingRets()
                                  .Attr<int32_t>("fastest")
                                  .Attr<bool>("gram_only")
                                  .To(jaxcomp::evaluate);
  return handler->Call(frame);
}

// The last of the BUILDS in library.py that this processor can run.
EXPORTED int jaxcomp_best_build() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    return __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") ? 2 : 1;
  }
#endif
  return 0;
}
