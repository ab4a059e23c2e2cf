// The epilogue's commonest case in one loop: to or from 8 bits, or between the 16-bit floats, with
// scales and zero points that are the same along each row. Stage by stage, it would take twice as
// long as the memory traffic.
#pragma once

#include <vector>

#include "base/plan.h"
#include "tiles/convert.h"

namespace primlib {

class Quantiser {
 public:
  // From an epilogue's plan, whatever its stages.
  explicit Quantiser(const Plan& plan);

  // Does what `Epilogue::apply` does, but for one rounding fewer; or nothing, and returns false.
  bool try_apply(const View& source, const View& dst, const View* operands, int64_t rows,
                 int64_t columns) const;

 private:
  // dst = (source - terms[0]) * terms[1] / terms[2] + terms[3]
  using Row = void (*)(const void* source, void* dst, int64_t count, const float* terms);

  struct Operand {
    int term;
    DataType type;
  };

  DataType source_type_, dst_type_;
  std::vector<Operand> operands_;
  Row row_ = nullptr;
};

}  // namespace primlib
