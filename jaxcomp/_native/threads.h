// A loop over a pool of threads that may all be busy, or all be waiting in loops like this one.
#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <thread>

namespace jaxcomp {

struct Pool {
  int64_t threads;
  std::function<void(std::function<void()>)> schedule;

  // Calls `work(k)` for each k below `count`. The caller works too, and waits only for steps that a
  // helper has begun, never for a helper to start. So it cannot deadlock.
  void run(int64_t count, int64_t helpers, std::function<void(int64_t)> work) const {
    struct Loop {
      std::function<void(int64_t)> work;
      std::atomic<int64_t> begun{0}, ended{0};
      std::atomic<bool> failed{false};
      std::exception_ptr error;
    };
    const auto loop = std::make_shared<Loop>();  // A helper may start after the caller has left.
    loop->work = std::move(work);
    const auto take_steps = [loop, count] {
      for (int64_t k; (k = loop->begun++) < count; loop->ended++) {
        try {
          loop->work(k);
        } catch (...) {
          if (!loop->failed.exchange(true)) loop->error = std::current_exception();
        }
      }
    };
    for (int64_t k = 1; k < threads && k < count && k <= helpers; k++) schedule(take_steps);
    take_steps();
    while (loop->ended < count) std::this_thread::yield();
    if (loop->error) std::rethrow_exception(loop->error);
  }
};

}  // namespace jaxcomp
