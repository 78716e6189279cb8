// What `tch` does not expose: the allocators' counters and caps, and two backward kernels.
// Every fallible function returns null, or a message that lives until the thread's next call.

#include <ATen/Context.h>
#include <ATen/ops/convolution_backward.h>
#include <ATen/ops/native_batch_norm_backward.h>
#include <c10/util/ThreadLocalDebugInfo.h>

#include <dlfcn.h>

#include <algorithm>
#include <string>

#ifdef AUTOTUNE_CUDA
#include <c10/cuda/CUDACachingAllocator.h>

// Its header would pull in cuBLAS's and cuSPARSE's.
namespace at::cuda {
cudaDeviceProp* getDeviceProperties(c10::DeviceIndex device);
}
#endif

namespace {

struct Counters {
  uint64_t live, peak, peak_reserved, refused, reserved_when_refused;
};

template <typename Body>
const char* guarded(Body body) {
  thread_local std::string message;
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    message = error.what();
    return message.c_str();
  }
}

void hand_over(at::Tensor tensor, at::Tensor** slot) {
  *slot = tensor.defined() ? new at::Tensor(std::move(tensor)) : nullptr;
}

// Hears of every allocation and free on the thread that installed it.
struct Reporter : c10::MemoryReportingInfoBase {
  uint64_t cpu_cap = UINT64_MAX;
  Counters cpu{};
  Counters card{};

  void reportMemoryUsage(void*, int64_t change, size_t, size_t, c10::Device device) override {
    if (!device.is_cpu()) return;
    if (change > 0 && cpu.live + change > cpu_cap) {
      // The pages are still untouched, so the machine never has to find them.
      cpu.refused = change;
      TORCH_CHECK_WITH(OutOfMemoryError, false, "the trial passed its budget");
    }
    cpu.live += change;
    cpu.peak = cpu.peak_reserved = std::max(cpu.peak, cpu.live);
  }

  void reportOutOfMemory(int64_t bytes, size_t, size_t reserved, c10::Device device) override {
    Counters& counters = device.is_cpu() ? cpu : card;
    counters.refused = bytes;
    counters.reserved_when_refused = reserved;
  }

  bool memoryProfilingEnabled() const override { return true; }
};

Reporter& reporter() {
  thread_local auto installed = [] {
    auto reporter = std::make_shared<Reporter>();
    c10::ThreadLocalDebugInfo::_push(c10::DebugInfoKind::PROFILER_STATE, reporter);
    return reporter;
  }();
  return *installed;
}

}  // namespace

extern "C" {

void autotune_cap_cpu(uint64_t bytes) { reporter().cpu_cap = bytes; }

void autotune_read_cpu(Counters* out) {
  Counters& cpu = reporter().cpu;
  *out = cpu;
  cpu = {cpu.live, cpu.live, cpu.live, 0, 0};
}

void autotune_ask_phantom_for_plans() {
  if (void* ask = dlsym(RTLD_DEFAULT, "autotune_use_cudnn_plans")) reinterpret_cast<void (*)()>(ask)();
}

#ifdef AUTOTUNE_CUDA
namespace cache = c10::cuda::CUDACachingAllocator;

const char* autotune_cap_card(int card, uint64_t bytes) {
  return guarded([&] {
    TORCH_CHECK(card < c10::cuda::device_count(), "LibTorch sees no CUDA card ", card);
    reporter();
    at::globalContext().lazyInitDevice(c10::DeviceType::CUDA);
    c10::cuda::set_device(card);
    // The alternative, MAGMA, takes memory behind the allocator's back.
    at::globalContext().setLinalgPreferredBackend(at::LinalgBackend::Cusolver);
    const size_t total = at::cuda::getDeviceProperties(card)->totalGlobalMem;
    // The half byte keeps the allocator's rounding from landing just under the budget.
    cache::setMemoryFraction(std::min(1.0, (bytes + 0.5) / total), card);
    // A trial may run a second time in this process, under a lower cap.
    cache::emptyCache();
    cache::resetPeakStats(card);
  });
}

const char* autotune_read_card(int card, Counters* out) {
  return guarded([&] {
    c10::cuda::device_synchronize();
    const auto stats = cache::getDeviceStats(card);
    const auto all = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);
    *out = std::exchange(reporter().card, {});
    out->live = stats.requested_bytes[all].current;
    out->peak = stats.requested_bytes[all].peak;
    out->peak_reserved = stats.reserved_bytes[all].peak;
    cache::resetPeakStats(card);
  });
}
#else
const char* const NO_CUDA =
    "this build found no CUDA in LibTorch; rebuild with `make tch`, or set LIBTORCH to a "
    "CUDA build and CUDA_HOME to its toolkit";
const char* autotune_cap_card(int, uint64_t) { return NO_CUDA; }
const char* autotune_read_card(int, Counters*) { return NO_CUDA; }
#endif

const char* autotune_convolution_backward(const at::Tensor* grad, const at::Tensor* input,
                                          const at::Tensor* weight, const int64_t options[7],
                                          const bool wanted[2], at::Tensor* out[2]) {
  return guarded([&] {
    const at::IntArrayRef stride(options, 2), padding(options + 2, 2), dilation(options + 4, 2);
    auto grads = at::convolution_backward(*grad, *input, *weight, std::nullopt, stride, padding,
                                          dilation, false, {0, 0}, options[6],
                                          {wanted[0], wanted[1], false});
    hand_over(std::get<0>(grads), &out[0]);
    hand_over(std::get<1>(grads), &out[1]);
  });
}

const char* autotune_batch_norm_backward(const at::Tensor* grad, const at::Tensor* input,
                                         const at::Tensor* scale, const at::Tensor* mean,
                                         const at::Tensor* inverse_deviation, double epsilon,
                                         at::Tensor* out[3]) {
  return guarded([&] {
    const bool affine = scale != nullptr;
    auto grads = at::native_batch_norm_backward(*grad, *input, affine ? *scale : at::Tensor(), {},
                                                {}, *mean, *inverse_deviation, true, epsilon,
                                                {true, affine, affine});
    hand_over(std::get<0>(grads), &out[0]);
    hand_over(std::get<1>(grads), &out[1]);
    hand_over(std::get<2>(grads), &out[2]);
  });
}
}
