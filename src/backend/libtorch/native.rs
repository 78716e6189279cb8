//! Safe wrappers for `native.cpp`.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;

use burn::tensor::ops::ConvOptions;
use tch::Tensor;

#[repr(C)]
#[derive(Default)]
pub struct Counters {
    pub live: u64,
    pub peak: u64,
    pub peak_reserved: u64,
    pub refused: u64,
    pub reserved_when_refused: u64,
}

/// An `at::Tensor*`, which is what a `tch::Tensor` holds.
type Handle = *const c_void;
type Message = *const c_char;

unsafe extern "C" {
    safe fn autotune_cap_cpu(bytes: u64);
    safe fn autotune_read_cpu(out: &mut Counters);
    safe fn autotune_ask_phantom_for_plans();
    safe fn autotune_cap_card(card: c_int, bytes: u64) -> Message;
    safe fn autotune_read_card(card: c_int, out: &mut Counters) -> Message;
    fn autotune_convolution_backward(
        grad: Handle,
        input: Handle,
        weight: Handle,
        options: &[i64; 7],
        wanted: &[bool; 2],
        out: &mut [*mut c_void; 2],
    ) -> Message;
    fn autotune_batch_norm_backward(
        grad: Handle,
        input: Handle,
        scale: Handle,
        mean: Handle,
        inverse_deviation: Handle,
        epsilon: f64,
        out: &mut [*mut c_void; 3],
    ) -> Message;
}

pub fn cap_cpu(bytes: u64) {
    autotune_cap_cpu(bytes);
}

pub fn read_cpu() -> Counters {
    let mut counters = Counters::default();
    autotune_read_cpu(&mut counters);
    counters
}

/// From now on, convolutions on the phantom take the workspaces that cuDNN plans for them.
pub fn use_cudnn_plans() {
    autotune_ask_phantom_for_plans();
}

pub fn cap_card(card: usize, bytes: u64) -> Result<(), String> {
    checked(autotune_cap_card(card as c_int, bytes))
}

pub fn read_card(card: usize) -> Counters {
    let mut counters = Counters::default();
    or_panic(autotune_read_card(card as c_int, &mut counters));
    counters
}

pub fn convolution_backward(
    tensors: [&Tensor; 3],
    options: &ConvOptions<2>,
    wanted: [bool; 2],
) -> [Option<Tensor>; 2] {
    let [grad, input, weight] = tensors.map(handle);
    let ([a, b], [c, d], [e, f]) = (options.stride, options.padding, options.dilation);
    let options = [a, b, c, d, e, f, options.groups].map(|value| value as i64);
    // SAFETY: the handles are borrowed from live tensors.
    outputs(|out| unsafe {
        autotune_convolution_backward(grad, input, weight, &options, &wanted, out)
    })
}

pub fn batch_norm_backward(
    tensors: [&Tensor; 4],
    scale: Option<&Tensor>,
    epsilon: f64,
) -> [Option<Tensor>; 3] {
    let [grad, input, mean, inverse_deviation] = tensors.map(handle);
    let scale = scale.map_or(ptr::null(), handle);
    // SAFETY: the handles are borrowed from live tensors, and the callee allows a null scale.
    outputs(|out| unsafe {
        autotune_batch_norm_backward(grad, input, scale, mean, inverse_deviation, epsilon, out)
    })
}

fn handle(tensor: &Tensor) -> Handle {
    tensor.as_ptr().cast()
}

fn outputs<const N: usize>(
    call: impl FnOnce(&mut [*mut c_void; N]) -> Message,
) -> [Option<Tensor>; N] {
    let mut out = [ptr::null_mut(); N];
    or_panic(call(&mut out));
    // SAFETY: each slot is null or a tensor made with `new`, which `Tensor` deletes when dropped.
    out.map(|slot| (!slot.is_null()).then(|| unsafe { Tensor::from_ptr(slot.cast()) }))
}

fn checked(message: Message) -> Result<(), String> {
    if message.is_null() {
        return Ok(());
    }
    // SAFETY: the callee's string is terminated, and lives until this thread's next call.
    Err(unsafe { CStr::from_ptr(message) }.to_string_lossy().into())
}

/// Burn's operations cannot fail, so an error unwinds to the trial as those of `tch` do.
fn or_panic(message: Message) {
    if let Err(message) = checked(message) {
        panic!("{message}");
    }
}
