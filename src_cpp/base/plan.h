// What Python decided about one kernel, as a tree of plain values.
//
// A NamedTuple arrives with its field names, any other tuple or list as items, a bool as an
// integer. Kernels read their plan once, in their constructor, and never see Python.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace primlib {

class Plan {
 public:
  using Scalar = std::variant<std::monostate, int64_t, double, std::string>;
  using Names = std::vector<std::string>;

  explicit Plan(Scalar scalar = {}) : scalar_(std::move(scalar)) {}
  // `names`, if there are any, outlive the plan.
  Plan(std::vector<Plan> items, const Names* names)
      : scalar_(int64_t{0}), items_(std::move(items)), names_(names) {}

  const Plan& operator[](std::string_view name) const;
  const std::vector<Plan>& items() const { return items_; }

  bool is_none() const { return std::holds_alternative<std::monostate>(scalar_); }
  int64_t integer() const { return std::get<int64_t>(scalar_); }
  bool flag() const { return integer() != 0; }
  double real() const;
  const std::string& text() const { return std::get<std::string>(scalar_); }
  std::vector<int64_t> integers() const;

 private:
  Scalar scalar_;
  std::vector<Plan> items_;
  const Names* names_ = nullptr;
};

}  // namespace primlib
