// Softmax, forward and backward. primlib/cpu/softmax.py makes the plan.
//
// A panel that fits L1 is measured and finished at once. A longer one is measured in pieces, whose
// statistics are merged in f64 and in a fixed order, so sums do not drift and threads do not
// change them.
#include <algorithm>

#include "base/float_mode.h"
#include "base/kernel.h"
#include "base/relay.h"
#include "base/scratch.h"
#include "simd/math.h"
#include "tiles/softmax_piece.h"

namespace primlib {
namespace {

// The statistics of a part of the axis of one bundle.
struct Partial {
  int64_t count;
  float shift[kBundleLanes];
  double sum[kBundleLanes];

  explicit Partial(const SoftmaxPiece& piece)
      : count(std::max<int64_t>(piece.statistics(), kLanes)) {
    std::copy_n(piece.shift, count, shift);
    std::copy_n(piece.sum, count, sum);
  }

  void merge(const Partial& other) {
    for (int64_t first = 0; first < count; first += kLanes) {
      const Vec mine = load(shift + first), theirs = load(other.shift + first);
      const Vec common = max(mine, theirs);
      const Vec my_share = exp_normal(mine - common), their_share = exp_normal(theirs - common);
      store(shift + first, common);
      for (int lane = 0; lane < kLanes; ++lane) {
        double& total = sum[first + lane];
        total = total * my_share[lane] + other.sum[first + lane] * their_share[lane];
      }
    }
  }
};

// These keep scratch under 6 MB. Past them, the terms of a softmax are computed twice.
constexpr int64_t kMostPartials = 2048;
constexpr int64_t kMostStagedPieces = 256;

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
                     for (int64_t index = begin; index < end; ++index) {
                       layout_.locate(buffers, index, panel);
                       pieces == 1 ? SoftmaxPiece(layout_, panel, 0).run()
                                   : run_pieces(panel, shares_pieces ? piece_nanoseconds_ : 0);
                     }
                   });
  }

 private:
  // A part is one piece, unless there are more pieces than partials.
  void run_pieces(const SoftmaxPanel& panel, double piece_nanoseconds) const {
    const int64_t pieces = layout_.axis.parts, parts = std::min(pieces, kMostPartials);
    const bool has_terms = leaves_terms(layout_.pass);
    const bool keeps_terms =
        has_terms && pieces <= (layout_.direct[0] ? kMostPartials : kMostStagedPieces);
    const Scratch<float> staged_terms(keeps_terms && !layout_.direct[0] ? pieces * kPieceFloats
                                                                        : 0);
    const Scratch<Partial> partials(parts);
    const auto for_each_piece = [&](auto function) {
      parallel_for(parts, piece_nanoseconds * pieces / parts / 2, [&](int64_t begin, int64_t end) {
        for (int64_t part = begin; part < end; ++part) {
          const Range range = split_evenly(pieces, parts, part);
          for (int64_t index = range.begin; index < range.end; ++index) {
            SoftmaxPiece piece(layout_, panel, index);
            if (staged_terms.data()) piece.hold_results_in(&staged_terms[index * kPieceFloats]);
            function(piece, partials[part], index == range.begin);
          }
        }
      });
    };

    for_each_piece([&](SoftmaxPiece& piece, Partial& partial, bool is_first) {
      if (!keeps_terms) piece.hold_results_in(nullptr);
      piece.read();
      piece.measure();
      is_first ? void(partial = Partial(piece)) : partial.merge(Partial(piece));
    });
    Partial total = partials[0];
    for (int64_t part = 1; part < parts; ++part) total.merge(partials[part]);
    for_each_piece([&](SoftmaxPiece& piece, const Partial& partial, bool) {
      if (!keeps_terms) piece.read();
      if (has_terms && !keeps_terms) piece.measure();
      const Partial own = has_terms && !keeps_terms ? Partial(piece) : partial;
      std::copy_n(total.shift, total.count, piece.shift);
      std::copy_n(total.sum, total.count, piece.sum);
      piece.finish(own.shift);
    });
  }

  SoftmaxLayout layout_;
  double piece_nanoseconds_, piece_bytes_;
};

PRIMLIB_KERNEL(Softmax);

}  // namespace
}  // namespace primlib
