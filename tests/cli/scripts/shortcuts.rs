//! What a rehearsal does to save time inside a step must leave its answer as it is.

use serde_json::Value;

use super::{budget, check, log_of, mib, script};

/// The answer, and what the script printed.
fn rehearsed(source: &str, options: &str) -> (Value, String) {
    let scratch = script(source, "");
    let run = check(&scratch, options);
    (run.json(), log_of(&scratch, &run))
}

/// Its hook is no Python function, so it tells which calls run without being the script's code.
const ACCUMULATING: &str = r#"
import functools, torch
from torch import nn

model = nn.Sequential(nn.Linear(1024, 8192), nn.GELU(), nn.Linear(8192, 1024)).cuda()
model[0].register_forward_pre_hook(functools.partial(print, "ran", file=open(2, "w", 1)))
optimizer = torch.optim.SGD(model.parameters())
for step in range(4):
    for part in range(PARTS):
        loss = model(torch.ones(4096, 1024, device="cuda")).square().mean()
        LATE
        loss.backward()
    optimizer.step()
    optimizer.zero_grad()
"#;

fn accumulating(parts: u32, late: &str) -> (Value, usize) {
    let source = ACCUMULATING.replace("PARTS", &parts.to_string());
    let (entry, log) = rehearsed(&source.replace("LATE", late), "--gpu t4");
    assert_eq!(entry["complete"], true, "{entry}");
    (entry, log.matches("ran Linear").count())
}

#[test]
fn micro_batches_that_coast_leave_the_peak_and_the_work_of_those_that_run() {
    let [(few, few_ran), (many, many_ran)] = [3, 12].map(|parts| accumulating(parts, ""));
    // All of the first step, and then the first two and the last of each. One is a recheck.
    assert_eq!([few_ran, many_ran], [4 * 3, 12 + 3 * 3 + 1]);
    assert_eq!(few["peak_tensor_bytes"], many["peak_tensor_bytes"]);
    let seconds = |it: &Value| it["estimated_timing"]["step_seconds"].as_f64().unwrap();
    assert!((seconds(&many) / seconds(&few) - 4.0).abs() < 0.05);
}

#[test]
fn a_micro_batch_that_turns_out_unlike_the_others_is_run_again_in_full() {
    let late = "torch.ones(int(step == 3 and part == 6) << 30, dtype=torch.uint8, device='cuda')";
    let (entry, _) = accumulating(12, late);
    // The weights, their gradients, two activations that the graph keeps, and that tensor.
    let least = 64.0 + 64.0 + 2.0 * 128.0 + 1024.0;
    assert!(mib(&entry["peak_tensor_bytes"]) > least, "{entry}");
}

#[test]
fn a_loop_over_weights_that_starts_to_keep_copies_is_still_counted() {
    let source = r#"
import copy, torch
student = torch.nn.Sequential(*[torch.nn.Linear(2048, 2048) for _ in range(4)]).cuda()
teacher = copy.deepcopy(student).requires_grad_(False)
optimizer, copies = torch.optim.SGD(student.parameters()), []
for step in range(200):
    student(torch.ones(8, 2048, device="cuda")).sum().backward()
    optimizer.step()
    for own, slow in zip(student.parameters(), teacher.parameters()):
        slow.data.mul_(0.99).add_(0.01 * own.detach())
        copies += [own.detach().clone() for _ in range(step // 190)]
        modes = torch._C._len_torch_dispatch_stack()
    if step == 100:
        print("modes:", modes, torch._C._len_torch_dispatch_stack())
"#;
    let (entry, log) = rehearsed(source, &budget(4000));
    assert!(log.contains("modes: 0 1"), "{log}");
    // Three sets of 64 MiB throughout, and ten copies.
    assert!(mib(&entry["peak_tensor_bytes"]) > 13.0 * 64.0, "{entry}");
}

#[test]
fn a_loader_that_never_calls_the_inherited_constructor_is_cut_short_too() {
    let source = r#"
import torch
from torch.utils.data import DataLoader

class Resumable(DataLoader):
    def __init__(self, rows):
        vars(self).update(vars(DataLoader(rows, 8)))
    def __iter__(self):
        return self._get_iterator()

model = torch.nn.Linear(8, 8).cuda()
optimizer, given = torch.optim.SGD(model.parameters()), []
for epoch in range(2):
    for rows in Resumable(torch.ones(80_000, 8)):
        model(rows.cuda()).sum().backward()
        optimizer.step()
        given.append(None)
print("given:", len(given) // 5000)
"#;
    let (entry, log) = rehearsed(source, &budget(1000));
    assert_eq!(entry["complete"], true, "{entry}");
    assert_eq!(entry["seen"]["steps"], 20_000);
    assert!(log.contains("given: 0"), "{log}");
}
