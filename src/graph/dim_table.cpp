#include "graph/dim_table.h"

#include "graph/polynomial.h"

namespace roost {

int DimTable::add(const Entry& entry) {
  const auto [found, is_new] = positions_.try_emplace(entry, entries_.size());
  if (is_new) entries_.push_back(entry);
  return found->second;
}

int DimTable::add(const Dim& dim) {
  if (dim.is_constant()) return add(Entry{Kind::constant, dim.hint()});
  int sum = -1;
  for (const Term& term : dim.polynomial().terms) {
    int product = add(term.coefficient);
    for (const Atom& atom : term.factors) {
      const int factor = atom.is_symbol()
                             ? add(Entry{Kind::symbol, atom.symbol})
                             : add({Kind::quotient, add(atom.numerator), add(atom.denominator)});
      product = add({Kind::product, product, factor});
    }
    sum = sum < 0 ? product : add({Kind::sum, sum, product});
  }
  return sum;
}

int DimTable::add_product(std::int64_t factor, std::span<const Dim> dims) {
  int product = add(factor);
  for (const Dim& dim : dims) product = add({Kind::product, product, add(dim)});
  return product;
}

Shape DimTable::evaluate(std::span<const std::int64_t> symbols) const {
  Shape values(entries_.size());
  for (std::size_t i = 0; i < entries_.size(); ++i) {
    const auto [kind, a, b] = entries_[i];
    switch (kind) {
      case Kind::constant: values[i] = a; break;
      case Kind::symbol: values[i] = symbols[a]; break;
      case Kind::sum: values[i] = checked_add(values[a], values[b]); break;
      case Kind::product: values[i] = checked_multiply(values[a], values[b]); break;
      case Kind::quotient: values[i] = checked_floor_div(values[a], values[b]); break;
    }
  }
  return values;
}

}  // namespace roost
