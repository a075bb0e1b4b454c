// Working memory, which each thread keeps from one bundle to the next.
#pragma once

#include <algorithm>
#include <vector>

#include "simd.h"

namespace jaxcomp {

class Workspace {
 public:
  // What is taken while a scope lasts is free again after it.
  struct Scope {
    Workspace& workspace = of_this_thread();
    const size_t blocks = workspace.blocks_used, room = workspace.room;
    ~Scope() { workspace.blocks_used = blocks, workspace.room = room; }
  };

  static Workspace& of_this_thread() {
    thread_local Workspace own;
    return own;
  }

  template <class T>
  T* take(size_t count) {
    const size_t lines = (count * sizeof(T) + sizeof(Line) - 1) / sizeof(Line) + (count == 0);
    if (lines > room) open_block(lines);
    return reinterpret_cast<T*>(blocks[blocks_used - 1].data() + (room -= lines));
  }

  template <class T>
  T* zeros(size_t count) {
    T* const taken = take<T>(count);
    std::fill_n(taken, count, T{});
    return taken;
  }

 private:
  struct alignas(64) Line {
    unsigned char bytes[64];
  };
  std::vector<std::vector<Line>> blocks;
  size_t blocks_used = 0, room = 0;  // The lines that are left in the last block in use.

  // The tests give each array a block of its own, so that a sanitizer sees where it ends.
  __attribute__((noinline)) void open_block(size_t lines) {
    if (blocks_used == blocks.size()) blocks.emplace_back();
    std::vector<Line>& block = blocks[blocks_used++];
#ifdef JAXCOMP_SANITIZED
    block = std::vector<Line>(lines);
#else
    if (block.size() < lines) block = std::vector<Line>(std::max<size_t>(lines, 1 << 15));
#endif
    room = block.size();
  }
};

// A bundle of short series takes less time than a few dozen calls of malloc.
template <class T>
struct Borrowed {
  using value_type = T;
  Borrowed() = default;
  template <class Other>
  Borrowed(Borrowed<Other>) {}
  T* allocate(size_t count) { return Workspace::of_this_thread().take<T>(count); }
  void deallocate(T*, size_t) {}
  bool operator==(Borrowed) const { return true; }
  bool operator!=(Borrowed) const { return false; }
};

template <class T>
using List = std::vector<T, Borrowed<T>>;

// The points of a bundle. A lane with fewer than `size` is padded with points that `seen` masks.
template <class S>
struct Points {
  using Number = typename S::Number;

  Workspace& workspace;
  const int size, padded = round_up(size, S::width);  // A row has `padded` numbers.
  Number *seen = nullptr, *noise = nullptr;
  List<Number*> x = {};
  Number spacing = {};  // if they are on a grid

  Number* zeros() const { return workspace.zeros<Number>(padded); }

  // The row of `formula(i)`, which gives a register from point i on.
  template <class Formula>
  Number* row(Formula formula) const {
    Number* const made = workspace.take<Number>(padded);
    for (int i = 0, end = padded; i < end; i += S::points) S::store(made + i, formula(i));
    return made;
  }

  Number* copy(const Number* given) const {
    return row([=](int i) { return S::load(given + i); });
  }

  Number* times(const Number* first, const Number* second) const {
    return row([=](int i) { return S::load(first + i) * S::load(second + i); });
  }

  template <int count>
  std::array<Number, count> dots(const Number* first, const Number* const* others) const {
    typename S::template Tile<count> sums{};
    for (int i = 0; i < padded; i += S::width) {
      S::template each<count>([&](int a, int b) {
        sums[a][b] += S::load(first + i + b * S::points) * S::load(others[a] + i + b * S::points);
      });
    }
    std::array<Number, count> found{};
    S::template each<count>([&](int a, int b) { found[a] += S::total(sums[a][b]); });
    return found;
  }

  Number dot(const Number* first, const Number* second) const { return dots<1>(first, &second)[0]; }

  // Adds a row to `sum` in place. If that is null, it stands for zeros, and the row is returned.
  template <class Formula>
  Number* add(Number* sum, Formula formula) const {
    if (!sum) return row(formula);
    for (int i = 0, end = padded; i < end; i += S::points)
      S::store(sum + i, S::load(sum + i) + formula(i));
    return sum;
  }

  Number* add_multiple(Number* sum, Number weight, const Number* row) const {
    return add(sum, [=](int i) { return weight * S::load(row + i); });
  }
};

}  // namespace jaxcomp
