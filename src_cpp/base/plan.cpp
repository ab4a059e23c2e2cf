#include "base/plan.h"

namespace primlib {

const Plan& Plan::operator[](std::string_view name) const {
  for (size_t i = 0; names_ && i < names_->size(); ++i) {
    if ((*names_)[i] == name) return items_[i];
  }
  throw std::logic_error("the plan has no field " + std::string(name));
}

double Plan::real() const {
  const double* value = std::get_if<double>(&scalar_);
  return value ? *value : static_cast<double>(integer());
}

std::vector<int64_t> Plan::integers() const {
  std::vector<int64_t> values;
  values.reserve(items_.size());
  for (const Plan& item : items_) values.push_back(item.integer());
  return values;
}

}  // namespace primlib
