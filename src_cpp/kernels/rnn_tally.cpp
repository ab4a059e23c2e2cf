// Prepares the products that give a recurrent network's weight gradients. Its buffers are those of
// its views, then an int64 for the rows that the tape holds, then an f32 for the 1 of a bias.
#include "base/kernel.h"
#include "tiles/rnn/sequences.h"

namespace primlib {
namespace {

class RnnTally : public Kernel {
 public:
  explicit RnnTally(const Plan& plan)
      : lengths_(plan["views"], "seq_lengths"),
        steps_(plan["steps"].integer()),
        batch_(plan["batch"].integer()) {}

  void run(Buffers buffers) const override {
    const Buffers results = buffers + bool(lengths_);
    store_as(results[0], Sequences(lengths_, buffers, steps_, batch_).rows());
    store_as(results[1], 1.0f);
  }

 private:
  NamedView lengths_;
  int64_t steps_, batch_;
};

PRIMLIB_KERNEL(RnnTally);

}  // namespace
}  // namespace primlib
