// Softmax, forward and backward. primlib/cpu/softmax.py makes the plan.
//
// A panel that fits the cache is measured and finished at once. A longer one is measured in pieces,
// whose statistics are merged in f64 and in a fixed order, so sums do not drift and threads do not
// change them.
#include <algorithm>

#include "base/float_mode.h"
#include "base/kernel.h"
#include "base/relay.h"
#include "base/scratch.h"
#include "simd/math.h"
#include "tiles/softmax/softmax_piece.h"

namespace primlib {
namespace {

// The statistics of each part of a panel's axis.
class Partials {
 public:
  // Beyond this many statistics in all, a part has several pieces.
  static constexpr int64_t kMost = 1 << 15;

  Partials(SoftmaxPass pass, int64_t parts, int64_t count)
      : pass_(pass), count_(count), shifts_(parts * count), sums_(parts * count) {}

  float* shift(int64_t part) const { return &shifts_[part * count_]; }
  double* sum(int64_t part) const { return &sums_[part * count_]; }

  void clear(int64_t part) const {
    std::fill_n(shift(part), count_, MaxReduction::kIdentity);
    std::fill_n(sum(part), count_, 0.0);
  }

  template <class Sum>
  void add(int64_t part, const float* other_shift, const Sum* other_sum) const {
    for (int64_t at = 0; at < count_; at += kLanes) {
      Vec my_share = splat(1.0f), their_share = my_share;
      if (!is_gradient(pass_)) {
        const Vec mine = load(shift(part) + at), theirs = load(other_shift + at);
        const Vec common = max(mine, theirs);
        my_share = shifted_exp(mine, common);
        their_share = shifted_exp(theirs, common);
        store(shift(part) + at, common);
      }
      Doubles total;
      typename Lanes<Sum>::type more;
      std::memcpy(&total, sum(part) + at, sizeof(total));
      std::memcpy(&more, other_sum + at, sizeof(more));
      total =
          total * __builtin_convertvector(my_share, Doubles) +
          __builtin_convertvector(more, Doubles) * __builtin_convertvector(their_share, Doubles);
      std::memcpy(sum(part) + at, &total, sizeof(total));
    }
  }

 private:
  using Doubles = Lanes<double>::type;

  SoftmaxPass pass_;
  int64_t count_;
  Scratch<float> shifts_;
  Scratch<double> sums_;
};

// With the partials, this keeps scratch under 6 MB. Past it, terms are computed twice.
constexpr int64_t kMostStagedTerms = 1 << 20;

class Softmax : public Kernel {
 public:
  explicit Softmax(const Plan& plan)
      : layout_(plan),
        piece_nanoseconds_(plan["piece_nanoseconds"].real()),
        piece_bytes_(plan["piece_bytes"].real()) {}

  void run(void* const* buffers) const override {
    const FlushDenormals flush;
    const int64_t panels = layout_.panels.steps(), pieces = layout_.axis.parts;
    // With few panels, the threads share the pieces of each.
    const bool shares_pieces =
        pieces > panels && panels % num_threads() != 0 && panels < 8 * num_threads();
    const double panel_nanoseconds = shares_pieces ? 0 : pieces * piece_nanoseconds_;
    parallel_relay(panels, panel_nanoseconds, pieces * piece_bytes_,
                   [&](int64_t begin, int64_t end) {
                     SoftmaxPanel panel;
                     const Scratch<float> dense = layout_.dense_buffers();
                     for (int64_t index = begin; index < end; ++index) {
                       layout_.locate(buffers, index, panel);
                       pieces == 1 ? SoftmaxPiece(layout_, panel, 0, dense.data()).run()
                                   : run_pieces(panel, shares_pieces ? piece_nanoseconds_ : 0);
                     }
                   });
  }

 private:
  void run_pieces(const SoftmaxPanel& panel, double piece_nanoseconds) const {
    const int64_t pieces = layout_.axis.parts, floats = layout_.piece_floats();
    const int64_t count = (panel.columns + kLanes - 1) & -kLanes;
    const int64_t parts = std::min(pieces, Partials::kMost / count);
    const bool has_terms = leaves_terms(layout_.pass), in_output = layout_.terms_in_output;
    const bool keeps_terms =
        has_terms && pieces == parts && (in_output || pieces * floats <= kMostStagedTerms);
    const Scratch<float> staged_terms(keeps_terms && !in_output ? pieces * floats : 0);
    const Partials partials(layout_.pass, parts + 1, count);
    const auto for_each_piece = [&](auto function) {
      parallel_for(parts, piece_nanoseconds * pieces / parts / 2, [&](int64_t begin, int64_t end) {
        const Scratch<float> dense = layout_.dense_buffers();
        for (int64_t part = begin; part < end; ++part) {
          const Range range = split_evenly(pieces, parts, part);
          for (int64_t index = range.begin; index < range.end; ++index) {
            SoftmaxPiece piece(layout_, panel, index, dense.data());
            if (staged_terms.data()) piece.hold_terms_in(&staged_terms[index * floats]);
            function(piece, part, index == range.begin);
          }
        }
      });
    };

    for_each_piece([&](SoftmaxPiece& piece, int64_t part, bool is_first) {
      if (!keeps_terms) piece.hold_terms_in(nullptr);
      piece.read();
      piece.measure();
      if (is_first) partials.clear(part);
      partials.add(part, piece.shift, piece.sum);
    });
    const int64_t whole = parts;
    partials.clear(whole);
    for (int64_t part = 0; part < parts; ++part)
      partials.add(whole, partials.shift(part), partials.sum(part));
    for_each_piece([&](SoftmaxPiece& piece, int64_t part, bool) {
      const float* own_shift = keeps_terms ? partials.shift(part) : nullptr;
      float found_again[kPieceStatistics];
      if (!keeps_terms) piece.read();
      if (has_terms && !keeps_terms) {
        piece.measure();
        std::copy_n(piece.shift, count, found_again);
        own_shift = found_again;
      }
      std::copy_n(partials.shift(whole), count, piece.shift);
      std::copy_n(partials.sum(whole), count, piece.sum);
      piece.finish(own_shift);
    });
  }

  SoftmaxLayout layout_;
  double piece_nanoseconds_, piece_bytes_;
};

PRIMLIB_KERNEL(Softmax);

}  // namespace
}  // namespace primlib
