// A batched matrix product. Its buffers are A, B, dst and then the epilogue's operands. A last one
// may hold an int64 that cuts the depth short.
//
// A task is a rectangle of one item's result, over the whole depth, so threads never meet and the
// order of each sum is the same however many there are.
#include <utility>
#include <vector>

#include "base/float_mode.h"
#include "base/kernel.h"
#include "base/thread_pool.h"
#include "tiles/contraction/blocked_product.h"
#include "tiles/contraction/grid.h"
#include "tiles/integers/integer_product.h"

namespace primlib {
namespace {

// On two virtual cores of Zen 5, large products run about a tenth faster in eight tasks than in
// two.
constexpr double kLateShare = 0.2;

// A stack of matrices in one buffer.
struct Tensor {
  DataType type;
  int64_t offset, row_stride, column_stride;
  std::vector<int64_t> batch_strides;

  explicit Tensor(const Plan& plan)
      : type(data_type(plan["dtype"])),
        offset(plan["offset"].integer()),
        row_stride(plan["row_stride"].integer()),
        column_stride(plan["column_stride"].integer()),
        batch_strides(plan["batch_strides"].integers()) {}
};

template <class Product>
class Batched : public Kernel {
 public:
  explicit Batched(const Plan& plan)
      : product_(plan),
        tensors_(plan["tensors"].items().begin(), plan["tensors"].items().end()),
        batch_(plan["batch"].integers()),
        rows_(plan["rows"]),
        columns_(plan["columns"]),
        depth_(plan["depth"].integer()),
        reads_depth_(plan["reads_depth"].flag()),
        nanoseconds_(plan["nanoseconds"].real()) {
    for (const int64_t size : batch_) items_ *= size;
  }

  void run(void* const* buffers) const override {
    const FlushDenormals guard;
    const Grid grid = choose_grid(items_, rows_, columns_, threads_for(nanoseconds_), kLateShare);
    const int64_t tasks = items_ * grid.row_parts * grid.column_parts;
    parallel_for(tasks, nanoseconds_ / tasks, [&](int64_t begin, int64_t end) {
      auto workspace = product_.workspace(rows_.longest_part(grid.row_parts),
                                          columns_.longest_part(grid.column_parts));
      View views[2][Part::kFirstOperand + Epilogue::kMaxOperands];
      Part parts[2];  // This task's and the next one's, in turn.
      parts[begin % 2] = locate(buffers, grid, begin, views[begin % 2]);
      for (int64_t task = begin; task < end; ++task) {
        const int now = task % 2, next = 1 - now;
        const bool has_next = task + 1 < tasks;
        if (has_next) parts[next] = locate(buffers, grid, task + 1, views[next]);
        product_.compute(parts[now], has_next ? &parts[next] : nullptr, workspace);
      }
    });
  }

 private:
  // Takes the last digit off `number`. Most counts are 1, and small products feel each division.
  static int64_t pop_digit(int64_t& number, int64_t count) {
    if (count == 1) return 0;
    if (number < count) return std::exchange(number, 0);
    return std::exchange(number, number / count) % count;
  }

  Part locate(void* const* buffers, const Grid& grid, int64_t task, View* views) const {
    const Range columns = columns_.part(grid.column_parts, pop_digit(task, grid.column_parts));
    const Range rows = rows_.part(grid.row_parts, pop_digit(task, grid.row_parts));
    for (size_t i = 0; i < tensors_.size(); ++i) {
      const Tensor& tensor = tensors_[i];
      views[i] = {advance(buffers[i], tensor.type, tensor.offset), tensor.row_stride,
                  tensor.column_stride};
    }
    for (size_t axis = batch_.size(); axis-- > 0;) {
      const int64_t index = pop_digit(task, batch_[axis]);
      for (size_t i = 0; i < tensors_.size(); ++i) {
        const Tensor& tensor = tensors_[i];
        views[i].data = advance(views[i].data, tensor.type, index * tensor.batch_strides[axis]);
      }
    }
    const int64_t depth = reads_depth_ ? load_as<int64_t>(buffers[tensors_.size()]) : depth_;
    return {rows, columns, depth, views};
  }

  Product product_;
  std::vector<Tensor> tensors_;
  std::vector<int64_t> batch_;
  int64_t items_ = 1;
  GridAxis rows_, columns_;
  int64_t depth_;
  bool reads_depth_;
  double nanoseconds_;
};

using Matmul = Batched<BlockedProduct>;
using IntegerMatmul = Batched<IntegerProduct>;
PRIMLIB_KERNEL(Matmul);
PRIMLIB_KERNEL(IntegerMatmul);

}  // namespace
}  // namespace primlib
