//! "Fits" means the whole run, or else the answer says what was not seen.

use serde_json::Value;

use super::{
    ALL_PHASES, budget, check, each, log_of, mib, phases, script, search, space, warnings,
};
use crate::support::Scratch;

fn with_events(events: &str, batch_size: &str) -> Scratch {
    let command = format!("python {{scripts}}/late.py {{batch_size}} {events}");
    space(&command, &format!("[space]\nbatch_size = {batch_size}"))
}

/// The OOM of a script whose first steps take a fifth of the budget.
#[track_caller]
fn oom_of(events: &str) -> Value {
    let run = check(&with_events(events, "16"), &budget(1000));
    run.exits(3).json()["oom"].take()
}

fn unseen(entry: &Value) -> Vec<&str> {
    assert_eq!(entry["complete"], entry["unseen"] == serde_json::json!([]));
    each(entry, "unseen", "code")
}

#[test]
fn a_run_in_which_nothing_happens_late_is_a_complete_fit_though_it_fills_a_store() {
    let options = budget(1000) + " --strict";
    let entry = check(&with_events("bounded", "16"), &options)
        .exits(0)
        .json();
    assert_eq!(unseen(&entry), [""; 0]);
    assert_eq!(warnings(&entry), [""; 0]);
    // The store's 1,500 items of a quarter of a MiB, and nine to eleven activations.
    let peak = mib(&entry["peak_tensor_bytes"]);
    assert!((375.0 + 144.0..375.0 + 200.0).contains(&peak), "{peak}");
}

#[test]
fn gradients_that_outweigh_the_activations_leave_no_doubt_about_steps_that_coast() {
    let scratch = space("python train.py {width}", "[space]\nwidth = [64, 4096]");
    let training = "import sys, torch\n\
        width = int(sys.argv[1])\n\
        net = torch.nn.Linear(width, width).cuda()\n\
        sgd = torch.optim.SGD(net.parameters(), 0.1)\n\
        for step in range(40):\n    \
            sgd.zero_grad(); net(torch.zeros(256, width).cuda()).sum().backward(); sgd.step()";
    scratch.write("train.py", training);
    for width in [64, 4096] {
        let options = format!("{} --strict --set width={width}", budget(1000));
        let entry = check(&scratch, &options).exits(0).json();
        assert_eq!(unseen(&entry), [""; 0]);
    }
}

#[test]
fn a_search_steps_down_from_a_late_peak_that_early_stopping_would_have_hidden() {
    let scratch = with_events("unfreeze", "{ min = 8, max = 512, step = 8 }");
    let best = search(&scratch, &budget(1000));
    let unfrozen = with_events("", "{ min = 8, max = 512, step = 8 }");
    let expected = search(&unfrozen, &(budget(1000) + " --rehearse off"));
    assert_eq!(best["config"], expected["config"]);
    let journal = scratch.read("results/space/trials.jsonl");
    assert!(journal.contains(r#"{"what":"epoch","ground":"repeated","count":"#));
    assert_eq!(
        (&best["proven"], &expected["proven"]),
        (&true.into(), &false.into())
    );

    let export = unfrozen.run("export results/space").exits(0);
    export
        .prints("predicted, incomplete")
        .prints("only the script's first steps ran");
    unfrozen.run("report results").exits(0);
    assert!(
        unfrozen
            .read("results/report.html")
            .contains("predicted, incomplete")
    );
}

#[test]
fn an_oom_that_is_scheduled_by_step_names_its_epoch_its_step_and_its_line() {
    let oom = oom_of("periodic");
    assert_eq!(
        (&oom["epoch"], &oom["training_step"]),
        (&2.into(), &3501.into())
    );
    assert!(
        oom["line"].as_str().unwrap().ends_with("late.py:19"),
        "{oom}"
    );
}

#[test]
fn a_step_that_turns_out_new_after_it_began_to_coast_is_run_again_in_full() {
    assert_eq!(oom_of("second-view")["training_step"], 4321);
}

#[test]
fn a_schedule_that_reads_the_step_counter_moves_as_in_the_real_run() {
    // Rows are nine times as long from step 60,000, which ends the twentieth epoch.
    let oom = oom_of("longer");
    assert_eq!(
        (&oom["epoch"], &oom["training_step"]),
        (&20.into(), &60_000.into())
    );
}

#[test]
fn what_waits_for_the_clock_or_for_chance_is_run_and_so_is_the_end() {
    for event in ["hourly", "rarely", "test"] {
        assert_eq!(mib(&oom_of(event)["requested_bytes"]), 2048.0, "{event}");
    }
}

#[test]
fn growth_is_carried_to_the_runs_real_length() {
    // 47 MiB an epoch fill the 800 MiB that are free.
    let epoch = oom_of("slow-leak")["epoch"].as_u64().unwrap();
    assert!((15..=19).contains(&epoch), "{epoch}");

    // What the model itself keeps does not grow while it coasts.
    assert_eq!(oom_of("hook")["epoch"], 1);

    let options = budget(1000) + " --host-mem 4G --rehearse 1m";
    let entry = check(&with_events("host-leak", "16"), &options)
        .exits(3)
        .json();
    assert_eq!(entry["oom"]["kind"], "host");
}

#[test]
fn a_loop_over_steps_is_followed_to_its_last() {
    let source = "
import torch
model = torch.nn.Linear(4, 4).cuda()
optimizer = torch.optim.SGD(model.parameters())
for epoch in range(20):
  for step in range(50_000):
    model(torch.ones(4, device='cuda')).sum().backward()
    optimizer.step()
    if epoch == 18 and step == 37_654: torch.empty(2 << 30, dtype=torch.uint8, device='cuda')
";
    let entry = check(&script(source, ""), &budget(1000)).exits(3).json();
    assert_eq!(entry["oom"]["line"], "train.py:9");
}

#[test]
fn events_are_found_behind_a_method_in_a_call_of_any_name_in_forward_and_among_rare_draws() {
    let source = "
import random, torch
def keep(mib): kept[mib] = None; kept[mib] = torch.empty(mib << 20, dtype=torch.uint8, device='cuda')
def is_packed(weight): return weight.dtype == torch.uint8
class Net(torch.nn.Linear):
    def forward(self, rows, step):
        if step % 6007 == 0: keep(32)
        return super().forward(rows)
class Trainer:
    step = 1
    def should_sample(self): return self.step % 4999 == 0
    def log(self): keep(64)
kept, trainer, model = {}, Trainer(), Net(4, 4).cuda()
optimizer = torch.optim.SGD(model.parameters())
while trainer.step < 9000:
    model(torch.ones(4, device='cuda'), trainer.step).sum().backward()
    optimizer.step()
    trainer.step += 1
    if trainer.should_sample():
        keep(128)
    if trainer.step % 7001 == 0:
        trainer.log()
    keep(*random.choices([0, 256], [1, 1e-9]))
    keep([0, 16][torch.multinomial(torch.tensor([1, 1e-9]), 1)])
    if is_packed(model.weight):
        keep(512)
";
    let options = budget(2000) + " --strict";
    let entry = check(&script(source, ""), &options).exits(0).json();
    assert_eq!(mib(&entry["peak_tensor_bytes"]).round(), 496.0);
    let assumed = each(&entry, "assumed", "message");
    std::assert_matches!(assumed[..], [a, b] if a.contains("train.py:23") && b.contains(":24"));
}

#[test]
fn a_leak_is_not_bounded_by_the_queues_beside_it() {
    let source = "
import collections, torch
model = torch.nn.Linear(4, 4).cuda()
optimizer = torch.optim.SGD(model.parameters())
losses, bank, leaked = collections.deque(maxlen=9000), collections.deque(maxlen=9000), []
for step in range(400_000):
    loss = model(torch.ones(4, device='cuda')).sum()
    loss.backward()
    optimizer.step()
    losses.append(step)
    bank.append(loss.new_empty(1 << 10))
    leaked.append(loss.new_empty(1 << 10))
";
    let options = budget(1000) + " --rehearse 30s";
    check(&script(source, ""), &options).exits(3);
}

#[test]
fn a_batch_that_is_skipped_for_its_loss_keeps_its_graph_through_the_next() {
    let source = "
import torch
model = torch.nn.Sequential(torch.nn.Linear(4, 1 << 16), *[torch.nn.Tanh()] * 8).cuda()
optimizer = torch.optim.SGD(model.parameters())
for step in range(50):
    loss = model(torch.ones(256, 4, device='cuda')).mean()
    if not torch.isfinite(loss):
        continue
    loss.backward()
    optimizer.step()
";
    // A step takes 640 MiB, of which its graph keeps 512.
    let entry = check(&script(source, ""), &budget(1000)).exits(3).json();
    assert_eq!(each(&entry, "assumed", "code"), ["branch_taken"]);
}

#[test]
fn graphs_that_no_backward_pass_follows_count_only_while_the_script_keeps_them() {
    let peak_with = |keeping: &str| {
        let source = format!(
            "
import torch
model = torch.nn.Sequential(torch.nn.Linear(4, 1 << 14), torch.nn.Tanh(), torch.nn.Linear(1 << 14, 1)).cuda()
optimizer, kept = torch.optim.SGD(model.parameters()), []
for step in range(8):
    optimizer.zero_grad()
    model(torch.ones(256, 4, device='cuda')).mean().backward()
    optimizer.step()
model.eval()
for batch in torch.utils.data.DataLoader(torch.ones(64 * 256, 4), 256):
    output = model(batch.cuda())
    {keeping}
torch._C._cuda_clearCublasWorkspaces()
"
        );
        mib(&check(&script(&source, ""), &budget(4000)).exits(0).json()["peak_tensor_bytes"])
    };
    // A graph keeps 16 MiB, and a call takes twice that. cuBLAS's workspaces are no tensors.
    let (dropped, kept) = (peak_with("pass"), peak_with("kept.append(output)"));
    assert!((48.0..52.0).contains(&dropped), "{dropped}");
    assert!(kept > 64.0 * 16.0, "{kept}");
}

#[test]
fn what_waits_for_a_plateau_is_run_but_early_stopping_still_never_comes() {
    let answer = |on_a_plateau: &str, each_epoch: &str, code| {
        let source = format!(
            "
import torch
model = torch.nn.Linear(8, 8).cuda()
optimizer = torch.optim.SGD(model.parameters())
def grow():
    return torch.empty(2000 << 20, dtype=torch.uint8, device='cuda')
class Patience:
    best, stale, is_over, is_done = float('inf'), 0, False, False
    def note(self, score):
        if score < self.best:
            self.best, self.stale = score, 0
        else:
            self.stale += 1
        if self.stale >= 4 and not self.is_done:
            {on_a_plateau}
patience = Patience()
for epoch in range(12):
    for batch in torch.utils.data.DataLoader(torch.ones(40, 8), 4):
        loss = model(batch.cuda()).sum()
        loss.backward()
        optimizer.step()
    patience.note(loss.item())
    if patience.is_over:
        {each_epoch}
"
        );
        check(&script(&source, ""), &budget(1000))
            .exits(code)
            .json()
    };
    answer("grow(); self.is_done = True", "break", 3);
    answer("self.is_over = True", "grow()", 3);
    let stopping = answer("model.cuda(); self.is_over = True", "break", 0);
    assert_eq!(stopping["complete"], true, "{stopping}");
    assert_eq!(stopping["seen"]["epochs"], 12);
    let unsure = answer("grow(); self.has_grown = True", "break", 0);
    assert_eq!(each(&unsure, "unseen", "code"), ["not_reached"]);
    let stopped = answer("setattr(self, 'is_over', True)", "break", 0);
    assert_eq!(each(&stopped, "unseen", "code"), ["stopped_early"]);
}

#[test]
fn a_branch_is_taken_in_a_function_with_unbound_locals_where_warnings_are_errors() {
    let source = "
import torch, warnings
def train():
    model = torch.nn.Linear(8, 8).cuda()
    optimizer = torch.optim.SGD(model.parameters())
    warnings.simplefilter('error', RuntimeWarning)
    for _ in range(30):
        loss = model(torch.ones(1, 8, device='cuda')).sum()
        loss.backward()
        optimizer.step()
        if loss.item() > 1e9:
            samples = torch.empty(2000 << 20, dtype=torch.uint8, device='cuda')
train()
";
    let entry = check(&script(source, ""), &budget(1000)).exits(3).json();
    assert_eq!(each(&entry, "assumed", "code"), ["branch_taken"]);
}

#[test]
fn an_answer_that_did_not_see_the_end_says_so() {
    let scratch = with_events("upload", "16");
    let run = scratch.run(&format!(
        "check space.toml --verdict-only --strict {}",
        budget(1000)
    ));
    let run = run.exits(6).prints("fits as far as it was seen");
    run.prints("late.py:77 before its end, with ConnectionError");

    let options = budget(1000) + " --rehearse 1s";
    let entry = check(&with_events("periodic", "16"), &options)
        .exits(0)
        .json();
    let places = each(&entry, "unseen", "message").join("\n");
    assert!(places.contains("late.py:53 never ran"), "{entry}");
}

#[test]
fn without_protection_for_files_it_stops_before_the_code_after_the_loop() {
    let scratch = with_events("test", "16\n[env]\nPYTHONPATH = \".\"");
    let unprotected = "from autotune_probe.boot import current as probe\n\
        probe.surroundings = probe.surroundings._replace(isolation='none')";
    let run = check(
        scratch.write("sitecustomize.py", unprotected),
        &budget(1000),
    );
    assert_eq!(unseen(&run.exits(0).json()), ["files_unprotected"]);
}

/// Trains for three epochs on `loader`, which `definitions` makes.
fn on_loader(definitions: &str, loss: &str) -> Scratch {
    let source = format!(
        "
import torch
from torch.utils.data import DataLoader
model = torch.nn.Embedding(4, 256).cuda()
optimizer = torch.optim.SGD(model.parameters())
{definitions}
for epoch in range(3):
    for rows in loader:
        ({loss}).sum().backward()
        optimizer.step()
"
    );
    script(&source, "")
}

#[test]
fn the_worst_batch_goes_by_cost_and_not_by_elements() {
    let quadratic = on_loader(
        "lengths = [16000 if at == 1500 else 64 for at in range(2000)]
loader = DataLoader([torch.ones(16384 // n, n, dtype=torch.int32) for n in lengths], None)",
        "model(rows.cuda()) @ model(rows.cuda()).mT",
    );
    let trimmed = on_loader(
        "tokens = torch.zeros(800, 4096, dtype=torch.uint8)
tokens[:, :8] = tokens[700] = 1
loader = DataLoader(tokens, 8)",
        "model(rows[:, : int(rows.sum(1).max())].repeat(40, 1).cuda().long())",
    );
    for scratch in [quadratic, trimmed] {
        check(&scratch, &budget(1000)).exits(3);
    }
}

#[test]
fn batches_of_many_lengths_split_the_cache_around_tensors_that_are_kept() {
    let definitions = "import collections, random
bank = collections.deque(maxlen=64)
def banked(output):
    bank.append(output.new_empty(1 << 19))
    return output
lengths = [random.randrange(1 << 12, 1 << 18) for _ in range(2000)]
loader = DataLoader(lengths, None, collate_fn=lambda n: torch.ones(1, dtype=torch.long).expand(n))";
    let scratch = on_loader(definitions, "banked(model(rows.cuda()).tanh())");
    let entry = check(&scratch, &budget(1000)).exits(3).json();
    assert!(mib(&entry["peak_tensor_bytes"]) < 900.0, "{entry}");
}

#[test]
fn a_data_set_that_is_smaller_than_the_batch_is_repeated_to_fill_it() {
    let definitions =
        "loader = DataLoader(torch.ones(8, 512, dtype=torch.long), 4096, drop_last=True)";
    let run = check(&on_loader(definitions, "model(rows.cuda())"), &budget(1000));
    let entry = run.exits(3).json();
    assert_eq!(mib(&entry["oom"]["requested_bytes"]), 2048.0);
    assert_eq!(warnings(&entry), ["data_repeated"]);
}

#[test]
fn loaders_that_keep_one_iterator_feed_both_phases_or_are_counted_work_as_they_come() {
    let source = "
import itertools, torch
from torch.utils.data import DataLoader
class Endless(DataLoader):
    def __init__(self, *args):
        super().__init__(*args)
        self.count = len(self.batch_sampler)
        object.__setattr__(self, 'batch_sampler', itertools.cycle(self.batch_sampler))
        self.batches = super().__iter__()
    def __len__(self): return self.count
    def __iter__(self):
        for _ in range(self.count): yield next(self.batches)
training, held_out = Endless(torch.ones(400, 4), 4), DataLoader(torch.ones(1002, 4), 4)
model = torch.nn.Linear(4, 4).cuda()
optimizer = torch.optim.SGD(model.parameters())
for epoch in range(3):
    model.train()
    extra = iter(held_out)
    for rows in training:
        (model(rows.cuda()) + model(next(extra).cuda())).sum().backward()
        optimizer.step()
    with torch.no_grad():
        assert sum(len(model.eval()(rows.cuda())) for rows in held_out) == 1002
";
    for depth in ["5m", "off"] {
        let run = check(
            &script(source, ""),
            &format!("{} --rehearse {depth}", budget(1000)),
        );
        let entry = run.exits(0).json();
        assert_eq!(phases(&entry), ALL_PHASES, "{depth}");
        assert_eq!(warnings(&entry), [""; 0]);
        assert_eq!(entry["complete"], depth != "off");
    }
}

#[test]
fn generation_and_detection_reach_their_upper_bounds() {
    let source = "
import torch, torchvision, transformers
config = transformers.GPT2Config(vocab_size=8, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0)
model = transformers.GPT2LMHeadModel(config).cuda().eval().requires_grad_(False)
model.lm_head.weight.zero_()
assert model.generate(torch.ones(2, 3, dtype=torch.long).cuda(), max_new_tokens=20).shape[1] == 23
detector = torchvision.models.detection.fasterrcnn_mobilenet_v3_large_320_fpn(weights_backbone=None, box_score_thresh=0.9)
with torch.no_grad():
    assert len(detector.cuda().eval()([torch.zeros(3, 320, 320).cuda()])[0]['boxes']) == 100
";
    check(&script(source, ""), &budget(1000)).exits(0);
}

/// Each generation prints its peak, its length and how often the model's layers ran.
const GENERATIONS: &str = "
import torch, transformers
size = dict(vocab_size=5000, hidden_size=64, num_hidden_layers=3, num_attention_heads=4, intermediate_size=64)
llama = transformers.LlamaForCausalLM(transformers.LlamaConfig(num_key_value_heads=1, **size))
mistral = transformers.MistralForCausalLM(transformers.MistralConfig(sliding_window=12, num_key_value_heads=2, **size))
t5 = transformers.T5ForConditionalGeneration(transformers.T5Config(d_model=64, d_ff=64, num_layers=2, decoder_start_token_id=0))
hoard, calls = [], []
def generate(model, hoards=False, **options):
    note = lambda _, inputs, output: (calls.append(1), hoards and hoard.append(output))[0]
    hook = model.cuda().eval().lm_head.register_forward_hook(note)
    torch.cuda.reset_peak_memory_stats()
    out = model.generate(torch.ones(8, 4, dtype=torch.long).cuda(), max_new_tokens=24, **options)
    peak = torch.cuda.memory_stats()['requested_bytes.all.peak']
    print('generated', peak, getattr(out, 'sequences', out).shape[1], len(calls))
    hook.remove(), calls.clear(), hoard.clear()
generate(llama, do_sample=True, output_scores=True, return_dict_in_generate=True)
generate(mistral, num_beams=3)
generate(t5)
generate(llama, use_cache=False)
generate(llama, hoards=True)
";

#[test]
fn tokens_that_coast_leave_the_peak_of_those_that_run() {
    let generations = |last_line: &str| {
        let scratch = script(&format!("{GENERATIONS}{last_line}"), "");
        let run = check(&scratch, &budget(1000)).exits(0);
        assert_eq!(run.json()["complete"], true);
        let log = log_of(&scratch, &run);
        let rows = log.lines().filter_map(|it| it.strip_prefix("generated "));
        let numbers = |row: &str| Vec::from_iter(row.split(' ').map(|it| it.parse().unwrap()));
        rows.map(numbers).collect::<Vec<Vec<u64>>>()
    };
    let coasting = generations("");
    // An end that no limit announces needs a run in which no token coasts.
    let stop = "lambda tokens, _: tokens.new_full((8,), tokens.shape[1] > 15, dtype=bool)";
    let in_full = generations(&format!("generate(llama, stopping_criteria=[{stop}])"));
    let in_full = &in_full[in_full.len() - 6..];
    assert_eq!(in_full[5][1..], [16, 12]);
    for (at, (coasted, ran)) in coasting.iter().zip(in_full).enumerate() {
        assert_eq!((&coasted[..2], ran[2]), (&ran[..2], 24), "generation {at}");
        assert_eq!(coasted[2] < 8, at < 3, "generation {at}: {coasted:?}");
    }
}

#[test]
fn a_stuck_switch_and_a_batch_that_stops_growing_are_noticed() {
    let source = "
import sys, torch
rows, is_half = min(int(sys.argv[1]), 64), bool(sys.argv[2])
model = torch.nn.Linear(256, 256).cuda()
with torch.autocast('cuda', enabled=is_half):
    model(torch.ones(rows, 256, device='cuda')).sum().backward()
";
    let knobs = "[space]\nbatch_size = [32, 128, 256]\namp = [false, true]";
    let scratch = space("python train.py {batch_size} {amp}", knobs);
    let best = search(scratch.write("train.py", source), &budget(1000));
    let messages = each(&best, "warnings", "message").join("\n");
    for knob in ["batch_size", "amp"] {
        assert!(
            messages.contains(&format!("`{knob}` is not reaching")),
            "{best}"
        );
    }
}

#[test]
fn a_script_that_builds_a_model_in_each_step_is_rehearsed_at_the_first_try() {
    let source = "
import copy, torch
model, copies = torch.nn.Linear(8, 8).cuda(), []
optimizer = torch.optim.SGD(model.parameters())
for batch in torch.utils.data.DataLoader(torch.ones(40, 8)):
    model(batch.cuda()).mean().backward()
    copies.append(copy.deepcopy(model))
    copies[-1](batch.cuda()).mean().backward()
    optimizer.step()
";
    let run = check(&script(source, ""), &budget(4000)).exits(0);
    assert_eq!(run.json()["complete"], true);
    assert!(!run.stderr.contains("running it again"), "{}", run.stderr);
}
