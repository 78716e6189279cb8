//! Brings a command for many cards to fewer, with the same number of samples in each step.

use regex::Regex;

use super::remedies::accumulation::{BATCH, STEPS};
use super::script::count;
use super::verify::{other_learning_rate, samples_of_a_step, survey_of};
use super::{WithKnobs, command_of};
use crate::draft::Setting;
use crate::export::counted;
use crate::record::{Recipe, Recommendation, Survey};
use crate::script::ranks;
use crate::space::{Space, SpaceError};
use crate::study::{Context, Depth, Error, Variants};

/// The user's command, as every trial is to start from it.
pub struct Base<'a> {
    with_knobs: WithKnobs<'a>,
    pub settings: &'a [Setting],
    knobs: Vec<String>,
    /// Where that is fewer than the command asks for.
    gpus: Option<u32>,
    pub recipe: Option<Recipe>,
    pub cards: u64,
    /// How its training differs from that on the cards which the command asks for.
    pub differences: Vec<String>,
}

impl<'a> Base<'a> {
    pub fn new(
        with_knobs: WithKnobs<'a>,
        settings: &'a [Setting],
        gpus: Option<u32>,
        context: &Context,
    ) -> Result<Self, Error> {
        let mut base = Self {
            with_knobs,
            settings,
            knobs: Vec::new(),
            gpus: None,
            recipe: None,
            cards: 1,
            differences: Vec::new(),
        };
        let typed = base.space(&[])?;
        let asked = cards_of(&typed)?;
        base.cards = gpus.map_or(asked, u64::from);
        if let Some(gpus) = gpus.filter(|&gpus| u64::from(gpus) < asked) {
            let (effective_batch, before) = step_of(&typed, context)?;
            base.gpus = Some(gpus);
            let after = base.keep(effective_batch, gpus.into(), context)?;
            base.differences
                .extend(other_learning_rate(&before, &after));
            if before.has_batch_norm || before.compares_samples() {
                let note =
                    "on fewer cards, its batch norm or its loss may see other samples together";
                base.differences.push(note.into());
            }
            base.recipe = Some(Recipe {
                gpus_asked: asked,
                gpus,
                effective_batch,
            });
        }
        Ok(base)
    }

    pub fn space(&self, knobs: &[String]) -> Result<Space, SpaceError> {
        let mut space = (self.with_knobs)(&[&self.knobs, knobs].concat())?;
        if let Some(command) = command_of(&mut space) {
            command.edited = Some(Vec::new());
            if let Some(gpus) = self.gpus {
                command.rewrite(|before, word| on_one_node(before, word, gpus));
            }
        }
        Ok(space)
    }

    /// Some scripts share a fixed batch out among their ranks, so only a trial tells what is lacking.
    fn keep(&mut self, wanted: u64, gpus: u64, context: &Context) -> Result<Survey, Error> {
        let space = self.space(&[])?;
        let refused = |problem: String| Error::Refused {
            message: format!(
                "cannot keep the effective batch of {wanted} on {}: {problem}",
                counted(gpus, "card")
            ),
            hint: "write the command for your cards, and leave out --gpus".into(),
        };
        if cards_of(&space)? != gpus {
            return Err(refused(
                "its number of cards is not in one of its launcher's flags".into(),
            ));
        }
        let (found, survey) = step_of(&space, context)?;
        if found == wanted {
            return Ok(survey);
        }
        let config = space.default_config();
        let knobs = [STEPS, BATCH]
            .into_iter()
            .filter_map(|it| count(&config, it));
        let mut scaled = knobs.filter(|(_, value)| (value * wanted).is_multiple_of(found));
        let lacks = || {
            refused(format!(
                "no option of its batch or its accumulation makes that of {found}"
            ))
        };
        let (knob, value) = scaled.next().ok_or_else(lacks)?;
        self.knobs
            .push(format!("{knob}={}", value * wanted / found));
        match step_of(&self.space(&[])?, context)? {
            (found, survey) if found == wanted => Ok(survey),
            (found, _) => Err(refused(format!(
                "with {} a step has {found}",
                self.knobs[0]
            ))),
        }
    }
}

fn cards_of(space: &Space) -> Result<u64, Error> {
    let config = space.default_config();
    let invocation = space.invocation(&config, "".as_ref())?;
    let folder = command_of(&mut space.clone()).map(|it| it.directory.clone());
    let size = invocation
        .zip(folder)
        .map(|(it, folder)| ranks::Size::of(&it, &folder, &config));
    Ok(size.map_or(1, ranks::Size::all_cards))
}

/// The samples of one step, on all cards together.
fn step_of(space: &Space, context: &Context) -> Result<(u64, Survey), Error> {
    let mut variants = Variants::of(space, context.sizes(space), context)?;
    let Recommendation { measurement, .. } = variants.measure(space, Depth::Short, false)?;
    let found = samples_of_a_step(&measurement).map(|it| (it, survey_of(&measurement)));
    found.ok_or_else(|| Error::Refused {
        message: "the samples of the script's step could not be counted".into(),
        hint: "write the command for your cards, and leave out --gpus".into(),
    })
}

/// What becomes of a word of the command, or of a variable's value after its name.
fn on_one_node(before: &str, word: &str, gpus: u32) -> Option<String> {
    let names = |flag: &str, pattern: &str| {
        let pattern = Regex::new(&format!(r"^--(\w+\.)*({pattern})$")).expect("a valid pattern");
        pattern.is_match(&flag.replace('_', "-"))
    };
    let (lead, flag, value) = match word.split_once('=') {
        Some((flag, value)) if flag.starts_with("--") => (&word[..=flag.len()], flag, value),
        _ => ("", before, word),
    };
    let is_a_count = value.parse::<u32>().is_ok();
    Some(match flag {
        _ if gpus == 1 && names(word, "multi-gpu") => return None,
        "CUDA_VISIBLE_DEVICES" => Vec::from_iter(value.split(',').take(gpus as usize)).join(","),
        _ if is_a_count && names(flag, "nproc-per-node|num-processes|num-gpus|gpus|devices") => {
            format!("{lead}{gpus}")
        }
        _ if is_a_count && names(flag, "nnodes|num-nodes|num-machines") => format!("{lead}1"),
        _ => word.into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_counts_of_cards_and_nodes_change() {
        for (line, expected) in [
            (
                "torchrun --nnodes 4 --nproc_per_node=8 a.py --epochs 8",
                "--nnodes 1 --nproc_per_node=1 a.py --epochs 8",
            ),
            (
                "accelerate --multi_gpu --num_processes 8 a.py",
                "--num_processes 1 a.py",
            ),
            (
                "python a.py --trainer.devices=8 CUDA_VISIBLE_DEVICES 2,3",
                "a.py --trainer.devices=1 CUDA_VISIBLE_DEVICES 2",
            ),
        ] {
            let words = Vec::from_iter(line.split(' '));
            let changed = words
                .array_windows()
                .filter_map(|[before, word]| on_one_node(before, word, 1));
            assert_eq!(Vec::from_iter(changed).join(" "), expected);
        }
    }
}
