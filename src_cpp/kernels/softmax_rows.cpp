// Softmax, forward and backward, along contiguous rows of one type. Its buffers are the output, x,
// and y if there is one. primlib/cpu/softmax_rows.py makes the plan.
//
// A long row is measured in pieces, whose statistics are merged in f64 and in a fixed order, so
// sums do not drift and threads do not change them.
#include <span>

#include "base/arithmetic.h"
#include "base/float_mode.h"
#include "base/kernel.h"
#include "base/relay.h"
#include "base/scratch.h"
#include "tiles/nest.h"
#include "tiles/softmax/softmax_row_gradient.h"

namespace primlib {
namespace {

// Each lane of a piece has statistics of its own, so nothing is reduced across lanes until `merge`.
struct PieceStatistics {
  alignas(sizeof(Vec)) float shift[kLanes], sum[kLanes];
};

struct LongRow {
  SoftmaxRows row;
  int64_t step, pieces;
  PieceStatistics* statistics;
  float* terms;  // Or null, if they can wait in the output.

  RowBatch piece(int64_t index) const {
    const int64_t first = index * step;
    const auto part = [&](const RowOperand& of) {
      return RowOperand{advance(of.data, row.type, first), 0};
    };
    const int64_t length = std::min(step, row.length - first);
    const SoftmaxRows rows{1, length, kLanes, row.type, part(row.x), part(row.y), part(row.out)};
    const RowOperand own_terms = terms ? RowOperand{terms + first, 0} : rows.out;
    return {rows, own_terms, statistics[index].shift, statistics[index].sum};
  }

  // Meanwhile it finishes the same pieces of the `previous` row, unless that is null.
  void measure(SoftmaxPass pass, Range range, const LongRow* previous, Outlet& outlet) const {
    RowBatch now = piece(range.begin), ahead, behind;
    advance_softmax(pass, &now, nullptr, nullptr);
    for (int64_t index = range.begin; index < range.end; ++index, now = ahead) {
      const bool is_last = index + 1 == range.end;
      ahead = piece(is_last ? index : index + 1);
      if (previous) (behind = previous->piece(index)).write_through(outlet);
      advance_softmax(pass, is_last ? nullptr : &ahead, &now, previous ? &behind : nullptr);
    }
  }

  // Backwards, since the last pieces are the likeliest to be in cache.
  void finish(SoftmaxPass pass, Range range, Outlet& outlet) const {
    for (int64_t index = range.end - 1; index >= range.begin; --index) {
      RowBatch behind = piece(index);
      behind.write_through(outlet);
      advance_softmax(pass, nullptr, nullptr, &behind);
    }
  }

  // Gives every piece the shift of the row, and a factor.
  void merge(SoftmaxPass pass) const {
    const std::span all(statistics, pieces);
    Vec peak = splat(MaxReduction::kIdentity);
    for (const PieceStatistics& own : all) peak = max(load(own.shift), peak);
    peak = reduce_in_ways<MaxReduction>(peak, row.ways);
    Lanes<double>::type total{};
    for (PieceStatistics& own : all) {
      const Vec share = shifted_exp(load(own.shift), peak);
      total += __builtin_convertvector(load(own.sum) * share, Lanes<double>::type);
      store(own.sum, share);
    }
    const Vec sum = reduce_in_ways<SumReduction>(__builtin_convertvector(total, Vec), row.ways);
    const Vec factor = softmax_factor(pass, sum);
    for (PieceStatistics& own : all) {
      store(own.shift, peak);
      store(own.sum, leaves_terms(pass) ? load(own.sum) * factor : factor);
    }
  }
};

class RowSoftmax : public Kernel {
 public:
  explicit RowSoftmax(const Plan& plan)
      : pass_(softmax_pass(plan["formula"].text())),
        type_(data_type(plan["dtype"])),
        strides_(plan["rows"]["strides"].integers()),
        sheets_(plan["sheets"], std::vector<int64_t>(strides_.size(), size_of(type_))),
        height_(plan["rows"]["size"].integer()),
        length_(plan["length"].integer()),
        step_(plan["step"].integer()),
        pieces_(divide_up(length_, step_)),
        ways_(plan["ways"].integer()),
        row_nanoseconds_(plan["row_nanoseconds"].real()),
        row_by_row_(plan["row_by_row"].flag()),
        streams_(plan["streams"].flag()) {}

  void run(void* const* buffers) const override {
    const FlushDenormals flush;
    const int64_t rows = sheets_.steps() * height_;
    // With few rows, the threads share the pieces of each.
    if (pieces_ > rows && divide_up(rows, num_threads()) * num_threads() > 1.2 * rows) {
      return share_long_rows(buffers, rows);
    }
    const double row_bytes = length_ * size_of(type_) * strides_.size();
    parallel_relay(rows, row_nanoseconds_, row_bytes, [&](int64_t begin, int64_t end) {
      Outlet outlet(streams_);
      if (pieces_ > 1) return run_long_rows(buffers, {begin, end}, outlet);
      while (begin < end) {
        const SoftmaxRows sheet = rows_from(buffers, begin, end - begin);
        row_by_row_ ? softmax_gradient_of_rows(sheet, outlet)
                    : softmax_of_rows(pass_, sheet, outlet);
        begin += sheet.count;
      }
    });
  }

 private:
  // As far as the end of the sheet.
  SoftmaxRows rows_from(void* const* buffers, int64_t first, int64_t most) const {
    const size_t count = strides_.size();
    char* data[3];
    for (size_t i = 0; i < count; ++i) data[i] = static_cast<char*>(buffers[i]);
    sheets_.seek(data, first / height_);
    const auto operand = [&](size_t i) {
      return RowOperand{data[i], strides_[i] * size_of(type_)};
    };
    const SoftmaxRows sheet{height_,   length_, ways_, type_, operand(1), operand(count - 1),
                            operand(0)};
    return sheet.slice(first % height_, most);
  }

  Scratch<float> room_for_terms() const {
    const bool wait_in_output = type_ == DataType::f32 && !streams_;
    return Scratch<float>(leaves_terms(pass_) && !wait_in_output ? length_ : 0);
  }

  void run_long_rows(void* const* buffers, Range rows, Outlet& outlet) const {
    const Scratch<PieceStatistics> statistics(2 * pieces_);
    const Scratch<float> terms = room_for_terms();
    LongRow previous{};
    for (int64_t index = rows.begin; index < rows.end; ++index) {
      const LongRow row{rows_from(buffers, index, 1), step_, pieces_,
                        &statistics[index % 2 * pieces_], terms.data()};
      row.measure(pass_, {0, pieces_}, index > rows.begin ? &previous : nullptr, outlet);
      row.merge(pass_);
      previous = row;
    }
    previous.finish(pass_, {0, pieces_}, outlet);
  }

  void share_long_rows(void* const* buffers, int64_t rows) const {
    const Scratch<PieceStatistics> statistics(pieces_);
    const Scratch<float> terms = room_for_terms();
    for (int64_t index = 0; index < rows; ++index) {
      const LongRow row{rows_from(buffers, index, 1), step_, pieces_, statistics.data(),
                        terms.data()};
      const auto share = [&](auto work) {
        parallel_for(pieces_, row_nanoseconds_ / pieces_, [&](int64_t begin, int64_t end) {
          Outlet outlet(streams_);
          work(Range{begin, end}, outlet);
        });
      };
      share([&](Range range, Outlet& outlet) { row.measure(pass_, range, nullptr, outlet); });
      row.merge(pass_);
      share([&](Range range, Outlet& outlet) { row.finish(pass_, range, outlet); });
    }
  }

  SoftmaxPass pass_;
  DataType type_;
  std::vector<int64_t> strides_;  // From row to row.
  Nest sheets_;
  int64_t height_, length_, step_, pieces_;
  int ways_;
  double row_nanoseconds_;
  bool row_by_row_, streams_;
};

PRIMLIB_KERNEL(RowSoftmax);

}  // namespace
}  // namespace primlib
