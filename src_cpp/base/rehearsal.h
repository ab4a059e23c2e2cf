// Shows how work would be shared among more threads than this machine has.
#pragma once

#include <cstdint>
#include <vector>

namespace primlib {

struct ParallelLoop {
  int64_t tasks;
  int threads;  // As many as it asked for.
  double seconds;
};

// While a thread has a list here, it runs each of its parallel loops alone and adds it to the list.
void set_rehearsal(std::vector<ParallelLoop>* loops);

}  // namespace primlib
