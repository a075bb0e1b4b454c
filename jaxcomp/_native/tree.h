// A kernel's tree, read from its row of integers, as a sum of products of leaves on one column.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <vector>

namespace jaxcomp {

// In the order of KINDS in call.py.
enum Kind { LIN, RBF, PER, SM, MAT12, MAT32, MAT52, RQ, CONST, WN, BEFORE, AFTER, kinds };

constexpr int parameters_of[kinds] = {1, 1, 2, 2, 1, 1, 1, 2, 0, 0, 2, 2};

struct Factor {
  Kind kind;
  int column;
  int places[2];  // of its parameters among the values
};

// variance × e(x) e(x′) × s(x − x′), where e is the product of the envelopes and s of the rest.
struct Product {
  int place;           // of its variance
  bool white = false;  // It is noise, so it has a diagonal alone.
  std::vector<Factor> envelopes, stationary;
};

struct Tree {
  std::vector<Product> terms;
  bool toeplitz = true;     // on a grid, but for terms of rank one
  bool needs_grid = false;  // for that

  // Each of the `leaves` is a kind, a column or −1 for all, and the place of its first parameter.
  // `factors` says which leaves each term has. The values begin with the noise and the variances.
  Tree(const int32_t* leaves, int leaf_count, const bool* factors, int term_count, int columns,
       int values) {
    for (int term = 0; term < term_count; term++) {
      std::vector<Product> products = {{1 + term, false, {}, {}}};
      bool used = false;
      for (int leaf = 0; leaf < leaf_count; leaf++) {
        if (!factors[term * leaf_count + leaf]) continue;
        products = times(products, read(leaves + 3 * leaf, columns, values));
        used = true;
      }
      if (used) terms.insert(terms.end(), products.begin(), products.end());
    }
    for (const Product& term : terms) {
      needs_grid |= !term.white && !term.stationary.empty();
      toeplitz &= term.envelopes.empty() || (!term.white && term.stationary.empty());
    }
  }

 private:
  // A leaf on each of its columns.
  static std::vector<Factor> read(const int32_t* leaf, int columns, int values) {
    const int kind = leaf[0], column = leaf[1], place = leaf[2], width = column < 0 ? columns : 1;
    if (kind < 0 || kind >= kinds || column >= columns || place < 0 ||
        place > values - width * parameters_of[kind]) {
      throw std::invalid_argument("A leaf's kind, column or place is out of range.");
    }
    std::vector<Factor> found;
    for (int c = 0; c < width; c++) {
      found.push_back({Kind(kind), column < 0 ? c : column, {place + c, place + width + c}});
    }
    return found;
  }

  // A line is a sum over its columns, and any other leaf a product.
  static std::vector<Product> times(const std::vector<Product>& products,
                                    const std::vector<Factor>& leaf) {
    std::vector<Product> found;
    for (Product product : products) {
      for (const Factor& factor : leaf) {
        if (factor.kind == LIN) found.emplace_back(product).envelopes.push_back(factor);
        else if (factor.kind == BEFORE || factor.kind == AFTER) product.envelopes.push_back(factor);
        else if (factor.kind == WN) product.white = true;
        else if (factor.kind != CONST) product.stationary.push_back(factor);
      }
      if (leaf[0].kind != LIN) found.push_back(product);
    }
    return found;
  }
};

}  // namespace jaxcomp
