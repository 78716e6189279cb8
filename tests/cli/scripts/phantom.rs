//! What a script finds on the phantom GPU, and what it cannot run there.

use super::{budget, check, mib, script, search, space, warnings};

#[test]
fn the_card_is_the_named_one_and_small_tensors_have_values() {
    let scratch = space(
        "python {scripts}/on_a_2080_ti.py",
        "[space]\nbatch_size = 1",
    );
    check(&scratch, "--gpu rtx-2080-ti").exits(0);
}

#[test]
fn recurrent_layers_fall_back_with_a_warning() {
    let source = "
import torch
model = torch.nn.LSTM(64, 64).cuda()
model(torch.ones(3, 2, 64).cuda())[0].sum().backward()
";
    let entry = check(&script(source, ""), &budget(1000)).exits(0).json();
    assert_eq!(warnings(&entry)[0], "rnn_fallback");
}

#[test]
fn expandable_segments_run_and_meet_the_cap() {
    let source = "
import torch
kept = [torch.empty(100 << 20, dtype=torch.uint8, device='cuda') for _ in range(9)]
assert all(segment['is_expandable'] for segment in torch.cuda.memory_snapshot())
torch.empty(200 << 20, dtype=torch.uint8, device='cuda')
";
    let rest = "[env]\nPYTORCH_CUDA_ALLOC_CONF = \"expandable_segments:True\"";
    let entry = check(&script(source, rest), &budget(1000)).exits(3).json();
    assert_eq!(mib(&entry["oom"]["requested_bytes"]), 200.0);
}

#[test]
fn what_the_phantom_cannot_run_stops_the_trial_even_if_the_script_catches_it() {
    let source = "
import torch
try:
    torch.ones(1, device='cuda').untyped_storage()._share_cuda_()
except RuntimeError:
    torch.empty(1, device='cuda')
";
    check(&script(source, ""), &budget(1000))
        .exits(1)
        .says("cannot run CUDA tensors shared between processes");
}

/// The phantom stands in for the card, and the probe is told that the card is real.
#[test]
fn the_probes_path_for_real_cards_caps_memory_too() {
    let command = "python {scripts}/habits.py {batch_size} skip-oom";
    let scratch = space(
        command,
        "[env]\nPYTHONPATH = \".\"\n[space]\nbatch_size = [16, 128]",
    );
    let real = "from autotune_probe.boot import current as probe\n\
        probe.surroundings = probe.surroundings._replace(on_phantom=False)";
    let best = search(
        scratch.write("sitecustomize.py", real),
        "--gpu-mem 1000MiB --overhead 750MiB",
    );
    assert_eq!(best["config"]["batch_size"], 16);
}

#[test]
fn a_script_that_stays_on_the_cpu_is_no_fit() {
    let source = "
import torch
model = torch.nn.Linear(4, 4)
while True:
    model(torch.ones(4)).sum().backward()
";
    check(&script(source, ""), &budget(1000))
        .exits(1)
        .says("no tensor on the GPU");
}

#[test]
fn a_pytorch_without_cuda_is_named_as_the_cause() {
    let scratch = script("import torch", "");
    let cpu_build = "__version__ = '2.9.0+cpu'\nclass version: cuda = None";
    scratch.write("torch/__init__.py", cpu_build);
    check(&scratch, &budget(1000))
        .exits(1)
        .says("2.9.0+cpu is not a CUDA build");
}

#[test]
fn pinned_memory_counts_as_a_card_would_hold_it_whether_or_not_it_is_used() {
    let host_mib = |buffer_mib: u64| {
        let source = format!(
            "
import torch
buffer = torch.empty({buffer_mib} << 20, dtype=torch.uint8, pin_memory=True)
model = torch.nn.Linear(4, 4).cuda()
for _ in range(4):
    model(torch.ones(4, device='cuda')).sum().backward()
"
        );
        let answer = check(&script(&source, ""), &budget(1000)).exits(0).json();
        answer["host_peak_bytes"].as_u64().unwrap() >> 20
    };
    // PyTorch rounds it up to 2,048 MiB. Shared libraries count for less beside other trials.
    let added = host_mib(1025) - host_mib(1);
    assert!((1700..2400).contains(&added), "{added}");
}
