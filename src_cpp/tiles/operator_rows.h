// The epilogue of one binary operator among tensors of one float type, in a single loop. Stage by
// stage, 16-bit values would take three more passes, and short rows would waste most lanes.
#pragma once

#include "base/plan.h"
#include "tiles/convert.h"
#include "tiles/outlet.h"

namespace primlib {

class OperatorRows {
 public:
  // From an epilogue's plan, whatever its stages.
  explicit OperatorRows(const Plan& plan);

  // Does what `Epilogue::apply` does, through `outlet` unless that is null; or nothing, and returns
  // false.
  bool try_apply(const View& source, const View& dst, const View* operands, int64_t rows,
                 int64_t columns, Outlet* outlet) const;

 private:
  using Loop = void (*)(const View& source, const View& dst, const View& operand, int64_t rows,
                        int64_t columns, Outlet* outlet);

  void run(const View& source, const View& dst, const View& operand, int64_t rows, int64_t columns,
           Outlet* outlet) const;

  DataType type_;
  bool rectifies_ = false;  // A ReLU of 16 bits runs as a maximum with 0.
  void (*select_)(const View& source, const View& dst, const View* operands, int64_t rows,
                  int64_t columns) = nullptr;
  Loop loops_[2] = {};  // By the operand's column stride.
};

}  // namespace primlib
