// One thread's share of a row of any length: every kGroup-th entry. The whole block must call each
// merge.
#include "group.cuh"

struct Share {
  Index first, end;

  template <class T, class Term, class Merge>
  __device__ T merged(T empty, Term term, Merge merge) const {
    T value[] = {empty};
    for (Index entry = first; entry < end; entry += kGroup) value[0] = merge(value[0], term(entry));
    merge_group(value, merge);
    return value[0];
  }

  template <class Term>
  __device__ real sum(Term term) const {
    return merged(0.0, term, [](double a, double b) { return a + b; });
  }

  template <class Stored, class Term>
  __device__ void store(Stored* results, Term term) const {
    for (Index entry = first; entry < end; entry += kGroup) {
      results[entry] = convert<Stored>(term(entry));
    }
  }
};
