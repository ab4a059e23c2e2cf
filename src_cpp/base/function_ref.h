// A borrowed callable: two pointers, no allocation. It must not outlive what it refers to.
#pragma once

namespace primlib {

template <class... Args>
class FunctionRef {
 public:
  template <class Callable>
  FunctionRef(const Callable& callable)
      : callable_(&callable), call_([](const void* erased, Args... args) {
          (*static_cast<const Callable*>(erased))(args...);
        }) {}

  void operator()(Args... args) const { call_(callable_, args...); }

 private:
  const void* callable_;
  void (*call_)(const void*, Args...);
};

}  // namespace primlib
