//! The cards and nodes that a command asks for, as far as its words say before it runs.

use std::path::{Path, PathBuf};
use std::{env, fs};

use regex::Regex;

use crate::gpu::local::VISIBLE_DEVICES;
use crate::space::{Config, GPUS, Invocation, Value};

const CARD_FLAGS: [&str; 4] = ["nproc-per-node", "num-gpus", "gpus", "devices"];
const NODE_FLAGS: [&str; 3] = ["nnodes", "num-nodes", "num-machines"];
const ACCELERATE: [&str; 3] = [
    "accelerate",
    "accelerate-launch",
    "accelerate.commands.launch",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    /// Of one node.
    pub cards: u32,
    pub nodes: u32,
}

impl Size {
    /// `directory` is where the command runs.
    pub fn of(invocation: &Invocation, directory: &Path, config: &Config) -> Self {
        let flags = Flags::of(&invocation.argv);
        let file = accelerate_config(&flags, invocation, directory).unwrap_or_default();
        let nodes = flags.count(&NODE_FLAGS).or(setting(&file, "num_machines"));
        let nodes = nodes.unwrap_or(1).max(1);
        let processes = flags.count(&["num-processes"]);
        let processes = processes.or(setting(&file, "num_processes"));
        let listed = declared(invocation, VISIBLE_DEVICES);
        let counts = [
            flags.count(&CARD_FLAGS),
            processes.map(|of_all_nodes| of_all_nodes / nodes),
            flags.values(&["include"]).filter_map(slots).max(),
            listed.map(|list| list.split(',').count() as u32),
        ];
        let cards = counts.into_iter().flatten().fold(1, u32::max);
        let knob = match config.0.get(GPUS) {
            Some(&Value::Int(count)) => u32::try_from(count).unwrap_or(1),
            _ => 1,
        };
        // The knob may count the cards of all nodes.
        let is_counted = knob == cards.saturating_mul(nodes);
        let cards = if is_counted { cards } else { cards.max(knob) };
        Self { cards, nodes }
    }

    pub fn all_cards(self) -> u64 {
        u64::from(self.cards) * u64::from(self.nodes)
    }
}

/// Each flag's last part, as `devices` is of `--trainer.devices`, with the word that follows it.
struct Flags<'a>(Vec<(String, &'a str)>);

impl<'a> Flags<'a> {
    fn of(argv: &'a [String]) -> Self {
        let words = Vec::from_iter(argv.iter().flat_map(|word| word.split(['=', ' '])));
        let flag = |&[flag, value]: &[&'a str; 2]| {
            let name = flag.strip_prefix("--")?.rsplit('.').next()?;
            Some((name.replace('_', "-"), value))
        };
        Self(words.array_windows().filter_map(flag).collect())
    }

    fn values(&self, names: &[&str]) -> impl Iterator<Item = &'a str> {
        let flags = self.0.iter();
        let named = flags.filter(|(name, _)| names.contains(&name.as_str()));
        named.map(|(_, value)| *value)
    }

    /// An elastic job, as in `--nnodes=2:8`, has to fit on its fewest.
    fn count(&self, names: &[&str]) -> Option<u32> {
        let fewest = |value: &str| value.split(':').next()?.parse().ok();
        self.values(names).filter_map(fewest).max()
    }
}

/// DeepSpeed's `localhost:0,2` names cards by their numbers, so the highest has to exist.
fn slots(filter: &str) -> Option<u32> {
    let numbers = filter.strip_prefix("localhost:")?.split(',');
    let highest: u32 = numbers.filter_map(|slot| slot.parse().ok()).max()?;
    highest.checked_add(1)
}

fn accelerate_config(flags: &Flags, invocation: &Invocation, directory: &Path) -> Option<String> {
    (invocation.argv.iter()).find(|word| word.contains("accelerate"))?;
    let named = flags.values(&["config-file"]).next().map(PathBuf::from);
    let path = named.or_else(|| accelerates_default(invocation))?;
    match invocation.files.iter().find(|(name, _)| *name == path) {
        Some((_, rendered)) => Some(rendered.clone()),
        None => fs::read_to_string(directory.join(path)).ok(),
    }
}

/// The file that `accelerate config` writes, and that its launcher reads unasked.
fn accelerates_default(invocation: &Invocation) -> Option<PathBuf> {
    let mut programs = invocation.argv.iter().flat_map(|it| it.rsplit('/').next());
    programs.find(|program| ACCELERATE.contains(program))?;
    let folder = |name| {
        let own = declared(invocation, name).map(PathBuf::from);
        own.or_else(|| env::var_os(name).map(PathBuf::from))
    };
    let cache = || folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")));
    let home = folder("HF_HOME").or_else(|| Some(cache()?.join("huggingface")))?;
    Some(home.join("accelerate/default_config.yaml"))
}

fn declared<'a>(invocation: &'a Invocation, variable: &str) -> Option<&'a str> {
    let found = invocation.env.iter().rfind(|(name, _)| name == variable);
    found.map(|(_, value)| value.as_str())
}

/// A whole number in YAML or JSON.
fn setting(text: &str, key: &str) -> Option<u32> {
    let pattern = format!(r#"(?m)^[^#\n]*?\b{key}["']?\s*:\s*["']?(\d+)"#);
    let pattern = Regex::new(&pattern).expect("a valid pattern");
    pattern.captures(text)?[1].parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_launcher_is_read() {
        let yaml = "\u{feff}num_machines: 2\r\n# num_processes: 6\r\nnum_processes: '16'\r\n";
        let files = [
            ("a.yaml", yaml),
            ("hf/accelerate/default_config.yaml", "num_processes: 5"),
            ("a.json", r#"{"num_processes": 3}"#),
        ];
        for (command, gpus, cards, nodes) in [
            ("python train.py", 1, 1, 1),
            ("python train.py --config_file a.yaml", 4, 4, 1),
            ("torchrun --nnodes=2:8 --nproc_per_node 4 train.py", 1, 4, 2),
            ("torchrun --nnodes=8 --nproc-per-node=8 train.py", 64, 8, 8),
            ("accelerate launch --config_file a.yaml train.py", 1, 8, 2),
            ("accelerate launch --config_file=a.json train.py", 1, 3, 1),
            (
                "accelerate launch --config_file a.yaml --num_processes 4",
                1,
                2,
                2,
            ),
            ("accelerate launch --config_file missing.yaml", 1, 1, 1),
            ("accelerate launch train.py", 1, 5, 1),
            ("python with_accelerate.py", 1, 1, 1),
            ("deepspeed --include localhost:0,2 train.py", 1, 3, 1),
            (
                "python cli.py --trainer.devices=4 --trainer.num_nodes=2",
                1,
                4,
                2,
            ),
        ] {
            let invocation = Invocation {
                argv: command.split(' ').map(String::from).collect(),
                env: vec![("HF_HOME".into(), "hf".into())],
                files: files.map(|(name, text)| (name.into(), text.into())).into(),
            };
            let config = Config([("gpus".into(), Value::Int(gpus))].into_iter().collect());
            let size = Size::of(&invocation, Path::new("/"), &config);
            assert_eq!(size, Size { cards, nodes }, "{command}");
        }
    }
}
